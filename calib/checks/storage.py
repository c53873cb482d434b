"""The run folder, from both sides: the driver leaves a file, and a worker does to it what jobs do."""

import uuid
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from calib.checks.results import Finding
from calib.errors import JobError
from calib.storage import Location

FIX = "Set --out to a folder that every node can write: a shared mount, or a bucket with credentials on each."
CONTENT = b"calib check"


def try_folder(folder: Location, on_worker: Callable[..., None]) -> Finding:
    """Leaves nothing, so that `folder` may be a job's. `on_worker(function, *arguments)` calls there."""
    scratch, is_new = folder / f".check-{uuid.uuid4().hex[:8]}", False
    try:
        is_new = not folder.exists()
        (scratch / "driver").write_bytes(CONTENT)
        on_worker(_write_move_delete, scratch)
        if not (scratch / "moved").exists():
            raise JobError(f"The driver cannot see what a worker wrote in {folder}.")
        scratch.delete()
    except OSError as error:
        raise JobError(f"Cannot write in {folder}: {error}") from None
    finally:
        with suppress(OSError):
            scratch.delete()
            if is_new and folder.is_local:
                Path(folder.path).rmdir()
    return Finding(f"The driver and a worker can write, move and delete in {folder}.")


def _write_move_delete(scratch: Location) -> None:
    if not (scratch / "driver").exists():
        raise JobError(f"A worker cannot see what the driver wrote in {scratch.parent}.")
    for name in ("moved", "deleted"):
        (scratch / "inner" / name).write_bytes((scratch / "driver").read_bytes())
    (scratch / "inner/moved").move_to(scratch / "moved")
    (scratch / "inner").delete()
