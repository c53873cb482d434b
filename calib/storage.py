"""One way to reach a file or folder, whether local, on a shared mount or in a bucket."""

import itertools
import json
import math
import os
import re
import tempfile
import time
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cache
from typing import Any

import pyarrow as pa
from pyarrow import fs

from calib.errors import InputError

UPLOAD_BYTES = 256 << 20  # in memory at once
RETRY_PAUSES = (0.5, 2, 6, 15)  # seconds; a bucket's own client has by then tried several times
LASTING_REFUSAL = re.compile(
    r"ACCESS_DENIED|PERMISSION_DENIED|NO_SUCH_BUCKET|INVALID_ACCESS_KEY|UNAUTHENTICATED"
)


@dataclass(frozen=True, order=True)
class Location:
    """An absolute local path, or an address such as `s3://bucket/key`. Build one with `Location.of`."""

    address: str

    @classmethod
    def of(cls, source: "str | os.PathLike[str] | Location") -> "Location":
        text = str(source).removeprefix("file://")
        return cls(text.rstrip("/") if "://" in text else os.path.abspath(os.path.expanduser(text)))

    def __str__(self) -> str:
        return self.address

    def __truediv__(self, name: str) -> "Location":
        return Location(f"{self.address.rstrip('/')}/{name}")

    @property
    def is_local(self) -> bool:
        return "://" not in self.address

    @property
    def name(self) -> str:
        return self.address.rpartition("/")[2]

    @property
    def parent(self) -> "Location":
        return Location(self.address.rpartition("/")[0] or "/")

    @property
    def path(self) -> str:
        """The path inside `filesystem`."""
        return self.address.split("://", 1)[-1]

    @property
    def filesystem(self) -> fs.FileSystem:
        return _filesystem("file:///" if self.is_local else "/".join(self.address.split("/")[:3]))

    def info(self) -> fs.FileInfo:
        return self.filesystem.get_file_info(self.path)

    def exists(self) -> bool:
        return self.info().type != fs.FileType.NotFound

    def is_dir(self) -> bool:
        return self.info().type == fs.FileType.Directory

    def files(self, suffix: str = "", *, recursive: bool = False, hidden: bool = False) -> list["Location"]:
        """The files in this folder, sorted; none if it does not exist."""
        found = self.filesystem.get_file_info(fs.FileSelector(self.path, True, recursive))
        scheme = self.address.removesuffix(self.path)
        return sorted(
            Location(scheme + info.path)
            for info in found
            if info.is_file and info.path.endswith(suffix) and (hidden or not info.base_name.startswith("."))
        )

    def matches(self) -> list["Location"]:
        """Itself if it exists, else what it matches as a pattern, in which `**` is any depth of folders."""
        if self.exists():
            return [self]
        if not re.search(r"[*?\[]", self.address):
            return []
        deep, scheme = self.name == "**", self.address.removesuffix(self.path)
        folders = [folder for folder in self.parent.matches() if folder.is_dir()]
        found = [
            Location(scheme + info.path)
            for folder in folders
            for info in self.filesystem.get_file_info(fs.FileSelector(folder.path, recursive=deep))
            if fnmatchcase(info.base_name, self.name) and "/." not in info.path[len(folder.path) :]
        ]
        return sorted([*found, *folders] if deep else found)

    def open(self) -> pa.NativeFile:
        """Open for reading, with random access."""
        return self.filesystem.open_input_file(self.path)

    @contextmanager
    def create(self) -> Iterator[pa.NativeFile]:
        """Open for writing. The file appears whole or not at all."""
        with self._staged() as partial, pa.OSFile(partial.path, "wb") as stream:
            yield stream

    def read_bytes(self) -> bytes:
        with self.open() as file:
            return file.read()

    def read_text(self) -> str:
        try:
            return self.read_bytes().decode("utf-8-sig")
        except (OSError, UnicodeDecodeError) as error:
            raise InputError(f"Cannot read {self} as UTF-8 text: {error}") from None

    def read_json(self) -> Any:
        try:
            return json.loads(self.read_text())
        except RecursionError:
            raise InputError(f"{self} is nested too deeply to be read as JSON.") from None
        except ValueError as error:
            raise InputError(f"{self} is not valid JSON: {error}") from None

    def write_bytes(self, content: bytes | pa.Buffer) -> None:
        with self.create() as stream:
            stream.write(content)

    def write_json(self, value: Any) -> None:
        """Write strict JSON: NaN and infinities become null, and numpy values plain ones."""
        text = json.dumps(plain(value), indent=2, ensure_ascii=False) + "\n"
        self.write_bytes(text.encode(errors="backslashreplace"))  # half a character becomes JSON's own escape

    def delete(self) -> None:
        """Remove this file or folder, if it exists."""

        def remove() -> None:
            try:
                if self.is_dir():
                    self.filesystem.delete_dir(self.path)
                elif self.exists():
                    self.filesystem.delete_file(self.path)
            except FileNotFoundError:  # on gs://, of the marker that an emptied folder never had
                if self.exists():
                    raise

        self._retry(remove)

    def move_to(self, target: "Location") -> None:
        """Rename this file within its disk or bucket, replacing `target`. S3 moves at most 5 GB."""

        tries = itertools.count()

        def move() -> None:
            # A try that failed may have got so far as to move it.
            if not next(tries) or self.exists() or not target.exists():
                self.filesystem.move(self.path, target.path)

        target._make_folder()
        target._retry(move)

    def copy_to(self, target: "Location") -> None:
        """Copy this file to `target`, or this folder's files into it. Each appears whole or not at all."""
        if self.is_dir():
            for file in self.files(recursive=True):
                file.copy_to(target / file.address[len(self.address) + 1 :])
        elif self.is_local and not target.is_local and self.exists():
            self._upload(target)
        elif self.exists():
            with target._staged() as partial:
                between = {"source_filesystem": self.filesystem, "destination_filesystem": partial.filesystem}
                self._retry(lambda: fs.copy_files(self.path, partial.path, **between, chunk_size=1 << 24))

    @contextmanager
    def _staged(self) -> Iterator["Location"]:
        """A local file that becomes this one once it is written.

        An upload appears only once complete. Arrow cannot call one off, so it starts from a whole file.
        """
        self._make_folder()
        folder = self.parent if self.is_local else Location.of(tempfile.gettempdir())
        partial = folder / f".{self.name}.{uuid.uuid4().hex[:8]}.partial"
        try:
            yield partial
            if self.is_local:
                os.replace(partial.path, self.path)
            else:
                partial._upload(self)
        finally:
            partial.delete()

    def _upload(self, target: "Location") -> None:
        """Not by `fs.copy_files`, which only logs an upload to S3 that failed."""

        def send() -> None:
            with (
                pa.memory_map(self.path) as file,
                target.filesystem.open_output_stream(target.path, compression=None) as stream,
            ):
                while chunk := file.read_buffer(UPLOAD_BYTES):
                    stream.write(chunk)
                    stream.flush()

        # On this thread, a signal's exception would close the stream, and so complete half a file.
        with ThreadPoolExecutor(1) as thread:
            target._retry(lambda: thread.submit(send).result())

    def _make_folder(self) -> None:
        if self.is_local:  # a bucket has no folders
            self.filesystem.create_dir(self.parent.path)

    def _retry(self, action: Callable[[], None]) -> None:
        """In a bucket, a failure that may pass is tried again."""
        for pause in () if self.is_local else RETRY_PAUSES:
            try:
                return action()
            except OSError as error:
                if isinstance(error, FileNotFoundError | PermissionError) or LASTING_REFUSAL.search(
                    str(error)
                ):
                    raise
                time.sleep(pause)
        return action()


def plain(value: Any) -> Any:
    """`value` in the types that strict JSON has."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


@cache
def _filesystem(root: str) -> fs.FileSystem:
    try:
        return fs.FileSystem.from_uri(root)[0]
    except (pa.ArrowInvalid, OSError) as error:
        raise InputError(f"Cannot open {root}: {error}. Use a path, s3:// or gs://.") from None
