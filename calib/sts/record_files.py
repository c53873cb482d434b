"""Finding, reading and writing records: DeepSpec's JSONL and SGLang's .pt shards."""

import io
import json
import pickle
import re
from collections import Counter
from collections.abc import Callable, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from calib.errors import InputError
from calib.metrics.calibration import Floats, Ints
from calib.storage import Location
from calib.sts.records import MAX_BLOCK_SIZE, Records

RECORDS_FILE = "confidence_records.jsonl"
SUFFIXES = (".jsonl", ".jsonl.gz", ".pt")
REQUIRED = ("logits", "labels")
FIELDS = pa.schema(dict.fromkeys((*REQUIRED, "top_log_odds"), pa.list_(pa.float64())))
EXAMPLE = '{"logits": [2.5, -0.3], "labels": [1, 0]}'


def read_records(sources: Sequence[str]) -> Records:
    """All the records in these files, folders or globs."""
    return read_files(find_files(sources))


def find_files(sources: Sequence[str]) -> list[Location]:
    """Each file once, however many of the sources name it."""
    found: list[Location] = []
    for source in sources:
        if not (matches := Location.of(source).matches()):
            raise InputError(f"Nothing is at {source}. Name a records file, a folder or a glob.")
        for match in matches:
            found += _files_in(match) if match.is_dir() else [match]
    return list(dict.fromkeys(found))


def group_sets(files: Sequence[Location]) -> dict[str, list[Location]]:
    """Files by the name of their set. A JSONL file is a set, and so are the shards of one stem."""
    by_path: dict[Location, list[Location]] = {}
    for file in files:
        stem = re.sub(r"(\.\d+)?\.pt$|\.jsonl(\.gz)?$", "", file.name)
        by_path.setdefault(file.parent if file.name == RECORDS_FILE else file.parent / stem, []).append(file)
    uses = Counter(path.name for path in by_path)
    return {path.name if uses[path.name] == 1 else str(path): group for path, group in by_path.items()}


def read_files(files: Sequence[Location]) -> Records:
    records = Records.join(
        [_read_shard(file) if file.name.endswith(".pt") else _read_jsonl(file) for file in files]
    )
    if not len(records):
        raise InputError(f"{files[0]} holds no records. Record some with `calib speculate`.")
    return records


def write_records(records: Records, file: Location) -> None:
    with file.create() as stream:
        for index, (length, accepted) in enumerate(zip(records.lengths, records.accepted, strict=True)):
            record = {
                "logits": records.logits[:length, index].tolist(),
                "labels": [int(k < accepted) for k in range(length)],
            }
            if records.top_log_odds is not None:
                record["top_log_odds"] = records.top_log_odds[:length, index].tolist()
            stream.write(json.dumps(record).encode() + b"\n")


def _files_in(folder: Location) -> list[Location]:
    files = [file for file in folder.files(recursive=True) if file.name.endswith(SUFFIXES)]
    # Beside its records, a run folder may hold other JSONL files.
    if any(file.name == RECORDS_FILE for file in files):
        return [file for file in files if file.name == RECORDS_FILE or file.name.endswith(".pt")]
    if not files:
        raise InputError(
            f"{folder} holds no .jsonl or .pt records. `calib speculate` writes them only when it runs "
            "with no confidence threshold and no calibration."
        )
    return files


def _read_jsonl(file: Location) -> Records:
    options = pyarrow.json.ParseOptions(explicit_schema=FIELDS, unexpected_field_behavior="ignore")
    try:
        with file.filesystem.open_input_stream(file.path) as stream:
            parts, done = [], 0
            for batch in pyarrow.json.open_json(stream, parse_options=options):
                parts.append(_from_batch(batch, file, done))
                done += len(batch)
            return Records.join(parts or [_from_batch(pa.RecordBatch.from_pylist([], FIELDS), file, 0)])
    except pa.ArrowInvalid:
        # Arrow does not know lines, and takes no true or false for a number.
        rows = [_parse_line(line, f"{file}, line {number}") for number, line in _lines(file)]
        return _from_batch(pa.RecordBatch.from_pylist(rows, FIELDS), file, 0)
    except OSError as error:
        raise InputError(f"Cannot read {file}: {error}") from None


def _from_batch(table: pa.RecordBatch, file: Location, first_row: int) -> Records:
    def where(row: int) -> str:
        return f"{file}, line {_lines(file)[first_row + row][0]}"

    lengths, label_counts, top_counts = (
        pc.list_value_length(table[name]).fill_null(-1).to_numpy().astype(np.int64) for name in FIELDS.names
    )
    _refuse(np.minimum(lengths, label_counts) < 0, where, f"a record needs both lists, as in {EXAMPLE}")
    _refuse(lengths != label_counts, where, "logits and labels differ in length. Give one label a logit")
    _refuse((top_counts >= 0) & (top_counts != lengths), where, "logits and top_log_odds differ in length")
    logits, labels, tops = (pc.list_flatten(table[name]).to_numpy(False) for name in FIELDS.names)
    return _checked(logits, labels, lengths, where, tops if tops.size == logits.size else None)


def _lines(file: Location) -> list[tuple[int, bytes]]:
    with file.filesystem.open_input_stream(file.path) as stream:
        lines = stream.read().splitlines()
    return [(number, line) for number, line in enumerate(lines, 1) if line.strip()]


def _parse_line(line: bytes, where: str) -> dict[str, list[float]]:
    try:
        record = json.loads(line)
        names = REQUIRED if record.get("top_log_odds") is None else FIELDS.names
        return {name: [value + 0.0 for value in record[name]] for name in names}
    except (ValueError, TypeError, KeyError, AttributeError, OverflowError, RecursionError):
        raise InputError(f"{where}: expected one record a line, in UTF-8, such as {EXAMPLE}.") from None


def _read_shard(file: Location) -> Records:
    import torch

    try:
        shard = torch.load(io.BytesIO(file.read_bytes()), map_location="cpu", weights_only=True)
    except (pickle.UnpicklingError, RuntimeError, EOFError, OSError, ValueError, LookupError):
        raise InputError(
            f"{file} is damaged, or holds more than tensors. Name a shard that SGLang wrote."
        ) from None
    shard = shard if isinstance(shard, dict) else {}
    names = ["logits", "prefix_mask"] + ["observed_mask"] * (shard.get("observed_mask") is not None)
    tensors = [shard.get(name) for name in names]
    arrays = [tensor.detach().double().numpy() for tensor in tensors if isinstance(tensor, torch.Tensor)]
    if len(arrays) < len(names) or arrays[0].ndim != 2 or len({array.shape for array in arrays}) > 1:
        raise InputError(
            f"{file} needs the tensors {' and '.join(names)}, each of one shape [records, block]."
        )
    logits, labels, *mask = arrays
    observed = mask[0] != 0 if mask else np.ones(logits.shape, bool)

    def where(row: int) -> str:
        return f"{file}, row {row + 1}"

    resumes = np.logical_or.reduce(observed[:, 1:] > observed[:, :-1], axis=1)
    _refuse(resumes, where, "observed_mask has a gap. A position counts only if those before it do")
    return _checked(logits[observed], labels[observed], observed.sum(axis=1), where)


def _checked(
    logits: Floats, labels: Floats, lengths: Ints, where: Callable[[int], str], tops: Floats | None = None
) -> Records:
    """Records from their values end to end."""
    ends = lengths.cumsum()

    def where_value(index: int) -> str:
        return where(int(np.searchsorted(ends, index, side="right")))

    _refuse(lengths > MAX_BLOCK_SIZE, where, f"a record holds one block, of at most {MAX_BLOCK_SIZE} tokens")
    _refuse(~np.isfinite(logits), where_value, "a logit is NaN, infinite or missing. Remove that record")
    if tops is not None:
        _refuse(~np.isfinite(tops), where_value, "top_log_odds holds a value that is not a finite number")
    ones = labels == 1
    _refuse(~ones & (labels != 0), where_value, "each label must be 0 or 1")
    starts = (ends - lengths)[lengths > 0]
    rises = ones > np.roll(ones, 1)
    rises[starts] = False
    _refuse(rises, where_value, "the labels are not a prefix. After a 0, all must be 0")
    accepted = np.add.reduceat(ones, starts, dtype=np.int64)
    return Records.from_flat(logits, lengths[lengths > 0], accepted, tops)


def _refuse(wrong: np.ndarray, where: Callable[[int], str], problem: str) -> None:
    if wrong.any():
        raise InputError(f"{where(int(wrong.argmax()))}: {problem}.")
