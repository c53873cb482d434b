"""One way to reach a file or folder, whether local, on a shared mount or in a bucket."""

import json
import math
import os
import re
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cache
from typing import Any

import pyarrow as pa
from pyarrow import fs

from calib.errors import InputError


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
        if self.is_local:
            self.filesystem.create_dir(self.parent.path)
        partial = self.parent / f".{self.name}.{uuid.uuid4().hex[:8]}.partial"
        try:
            with self.filesystem.open_output_stream(partial.path, compression=None) as stream:
                yield stream
            self.filesystem.move(partial.path, self.path)
        except BaseException:
            partial.delete()
            raise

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
        except json.JSONDecodeError as error:
            raise InputError(f"{self} is not valid JSON: {error}") from None

    def write_bytes(self, content: bytes) -> None:
        with self.create() as stream:
            stream.write(content)

    def write_json(self, value: Any) -> None:
        """Write strict JSON: NaN and infinities become null, and numpy values plain ones."""
        self.write_bytes(json.dumps(plain(value), indent=2, ensure_ascii=False).encode() + b"\n")

    def delete(self) -> None:
        """Remove this file or folder, if it exists."""
        if self.is_dir():
            self.filesystem.delete_dir(self.path)
        elif self.exists():
            self.filesystem.delete_file(self.path)

    def copy_to(self, target: "Location") -> None:
        """Copy this folder's files into `target`."""
        for source in self.files(recursive=True):
            with source.open() as file, (target / source.address[len(self.address) + 1 :]).create() as copy:
                copy.upload(file, buffer_size=1 << 24)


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
