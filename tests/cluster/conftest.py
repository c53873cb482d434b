import json
import shutil
from contextlib import suppress

import pytest
from processes import free_port, listens, started, wait_for
from pyarrow import fs

from calib import storage


@pytest.fixture
def bucket(tmp_path, monkeypatch):
    """The address of an empty bucket on a SeaweedFS server; a local folder if that is not installed."""
    if not shutil.which("weed"):
        yield str(tmp_path / "bucket")
        return
    ports = {
        f"{part}.port{kind}": free_port()
        for part in ("master", "volume", "filer", "s3")
        for kind in ("", ".grpc")
    }
    flags = ["-ip=127.0.0.1", f"-dir={tmp_path}", "-s3", "-s3.port.iceberg=0", "-master.telemetry=false"]
    flags += [
        "-master.peers=none",
        "-master.volumeSizeLimitMB=256",
        "-volume.max=50",
        "-volume.minFreeSpace=0",
    ]
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{ports['s3.port']}")
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "test")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "test-secret")
    monkeypatch.setenv("AWS_DEFAULT_REGION", "us-east-1")
    storage._filesystem.cache_clear()

    def create():
        with suppress(OSError):
            fs.FileSystem.from_uri("s3://runs?allow_bucket_creation=true")[0].create_dir("runs")
            storage.Location.of("s3://runs/ready").write_bytes(b"yes")
            return True

    command = ["weed", "server", *flags, *(f"-{name}={port}" for name, port in ports.items())]
    with (
        (tmp_path / "weed.log").open("w") as log,
        started(command, stdout=log, stderr=log, cwd=tmp_path) as server,
    ):
        wait_for(lambda: listens(ports["s3.port"]) and create(), server, 90)
        yield "s3://runs"


@pytest.fixture
def graded(tmp_path):
    """A file of answers to train on, a third of them right."""
    rows = ({"question": f"Q{n}?", "response": "xyz"[n % 3] * 5, "correct": n % 3 == 0} for n in range(24))
    (tmp_path / "graded.jsonl").write_text("\n".join(map(json.dumps, rows)))
    return tmp_path / "graded.jsonl"
