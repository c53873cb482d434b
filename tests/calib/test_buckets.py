"""Arrow's real S3 and GCS clients, against a stand-in with those services' limits and faults."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

import pytest
from pyarrow import fs

from calib import storage
from calib.storage import Location


class Handler(BaseHTTPRequestHandler):
    """S3's uploads, in which every copy is too large; and GCS's listing and deleting."""

    protocol_version = "HTTP/1.1"

    def answer(self, status, content=""):
        self.send_response(status)
        self.send_header("Content-Length", len(content))
        self.send_header("ETag", '"1"')
        self.end_headers()
        self.wfile.write(content.encode())

    def body(self):
        if "Content-Length" in self.headers:
            return self.rfile.read(int(self.headers["Content-Length"]))
        chunks = []
        while self.headers["Transfer-Encoding"] and chunks[-1:] != [b"\r\n"]:
            chunks.append(self.rfile.read(int(self.rfile.readline(), 16) + 2))
        return b"".join(chunks)

    def do_PUT(self):
        body, server = self.body(), self.server
        if "x-amz-copy-source" in self.headers:
            return self.answer(400, "<Error><Code>InvalidRequest</Code></Error>")
        if server.faults:
            return self.answer(400, f"<Error><Code>{server.faults.pop()}</Code></Error>")
        server.objects[urlsplit(self.path).path.removeprefix("/runs/")] = body
        return self.answer(200)

    def do_POST(self):
        self.body()
        kind = ("Initiate" if "?uploads" in self.path else "Complete") + "MultipartUploadResult"
        self.answer(200, f"<{kind}><UploadId>1</UploadId><ETag>1</ETag></{kind}>")

    def do_GET(self):
        address, objects = urlsplit(self.path), self.server.objects
        if address.path.endswith("/o"):
            (prefix,) = parse_qs(address.query)["prefix"]
            items = [{"name": name, "bucket": "runs"} for name in objects if name.startswith(prefix)]
            return self.answer(200, json.dumps({"items": items}))
        return self.answer(200, json.dumps({"name": self.name})) if self.name in objects else self.answer(404)

    def do_DELETE(self):
        self.answer(404 if self.server.objects.pop(self.name, None) is None else 204)

    @property
    def name(self):
        return unquote(urlsplit(self.path).path.partition("/o/")[2])

    def log_message(self, *_):
        pass


@pytest.fixture
def service(monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.objects, server.faults = {}, []
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        reach = {"anonymous": True, "scheme": "http", "endpoint_override": f"127.0.0.1:{server.server_port}"}
        clients = {
            "file:///": fs.LocalFileSystem(),
            "s3://runs": fs.S3FileSystem(region="us-east-1", **reach),
            "gs://runs": fs.GcsFileSystem(**reach),
        }
        monkeypatch.setattr(storage, "_filesystem", clients.get)
        monkeypatch.setattr(storage, "RETRY_PAUSES", (0, 0), raising=False)
        yield server
        server.shutdown()


def test_weights_reach_s3_without_a_copy(service, tmp_path):
    (tmp_path / "model.safetensors").write_bytes(b"weights")
    Location.of(tmp_path).copy_to(Location.of("s3://runs/merged"))
    assert list(service.objects) == ["merged/model.safetensors"]
    assert b"weights" in service.objects["merged/model.safetensors"]


def test_a_write_that_is_given_up_never_reaches_the_bucket(service):
    with pytest.raises(RuntimeError), Location.of("s3://runs/piece").create() as stream:
        stream.write(b"half")
        raise RuntimeError
    assert not service.objects


def test_a_failed_write_is_tried_again_but_not_for_ever_nor_when_refused(service):
    piece = Location.of("s3://runs/piece")
    for faults, left in ((["Hiccup"] * 5, 2), (["AccessDenied"] * 5, 4)):
        service.faults = faults
        with pytest.raises(OSError):
            piece.write_bytes(b"rows")
        assert (len(service.faults), service.objects) == (left, {})
    service.faults = ["Hiccup"] * 2
    piece.write_bytes(b"rows")
    assert b"rows" in service.objects["piece"]


def test_a_folder_without_a_marker_is_deleted_on_gcs(service):
    service.objects = dict.fromkeys(("run/failed/a", "run/failed/deep/b", "run/kept"), b"rows")
    Location.of("gs://runs/run/failed").delete()
    assert list(service.objects) == ["run/kept"]
