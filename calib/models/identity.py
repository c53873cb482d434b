"""What a model's or adapter's name stands for, since what is behind a name can be replaced."""

import hashlib
import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from calib.errors import InputError
from calib.storage import Location

WEIGHTS = (".safetensors", ".bin")
DESCRIPTIONS = (".json", ".jinja", ".txt", ".model", ".tiktoken", ".py")  # configuration, tokenizer, template
SAMPLES_PER_FILE, SAMPLE_BYTES = 128, 4096
WHOLE_FILE_BYTES = 64 << 20


def model_identity(role: str, source: str | None) -> dict[str, str]:
    """A folder's weights and other files, or a Hub model's revision, under names that begin with `role`."""
    if not source:
        return {}
    folder = Location.of(source)
    if not folder.is_dir():
        return {f"{role}_revision": _hub_revision(source)}
    files = [file for file in folder.files() if file.name.endswith((*WEIGHTS, *DESCRIPTIONS))]
    with ThreadPoolExecutor() as threads:  # in a bucket, each sample is a request
        weights = threads.map(_even_samples, (file for file in files if file.name.endswith(WEIGHTS)))
        contents = threads.map(_content, files)
        return {f"{role}_digest": _digest(b"".join(weights)), f"{role}_files": _digest(b"".join(contents))}


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


def _even_samples(file: Location) -> bytes:
    with file.open() as stream:
        offsets = range(0, stream.size(), max(SAMPLE_BYTES, stream.size() // SAMPLES_PER_FILE))
        return b"".join(stream.read_at(SAMPLE_BYTES, offset) for offset in offsets)


def _content(file: Location) -> bytes:
    """A digest of a small file, and the middle of each tensor in a large one."""
    with file.open() as stream:
        if stream.size() <= WHOLE_FILE_BYTES:
            return file.name.encode() + hashlib.sha256(stream.read()).digest()
        if not file.name.endswith(".safetensors"):
            return _even_samples(file)
        try:
            header = json.loads(stream.read(min(int.from_bytes(stream.read(8), "little"), WHOLE_FILE_BYTES)))
        except ValueError:
            raise InputError(f"{file} is not a safetensors file. Copy or download it again.") from None
        spans = (tensor["data_offsets"] for name, tensor in header.items() if name != "__metadata__")
        data = stream.tell()
        return b"".join(stream.read_at(SAMPLE_BYTES, data + (start + end) // 2) for start, end in spans)


def _hub_revision(name: str) -> str:
    from huggingface_hub import hf_hub_download

    return Path(hf_hub_download(name, "config.json")).parent.name  # the cache names a folder by its commit
