"""One driver at a time in a run folder. A dead driver holds nothing."""

import fcntl
import os
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress

from calib.errors import InputError
from calib.storage import Location
from rayjobs.cli.console import say

BEAT_SECONDS = 3.0
SILENT_BEATS = 5


def exclusive(folder: Location) -> AbstractContextManager[None]:
    return _file_lock(folder) if folder.is_local else _lease(folder)


def _in_use(folder: Location) -> InputError:
    return InputError(f"Another job is writing to {folder}. Wait for it, or choose another --out.")


@contextmanager
def _file_lock(folder: Location) -> Iterator[None]:
    try:
        os.makedirs(folder.path, exist_ok=True)
        descriptor = os.open((folder / ".lock").path, os.O_CREAT | os.O_WRONLY, 0o666)
    except OSError as error:
        raise InputError(f"Cannot write to {folder}: {error.strerror}. Choose another --out.") from None
    with open(descriptor, "w") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise _in_use(folder) from None
        yield


@contextmanager
def _lease(folder: Location) -> Iterator[None]:
    """Buckets have no locks. Each driver keeps rewriting a file of its own, and yields to any that changes.

    Announcing comes before looking, so of two drivers that start together at least one sees the other.
    """
    own = folder / f".lock/.{uuid.uuid4().hex}"
    released = threading.Event()

    def announce() -> None:
        with own.filesystem.open_output_stream(own.path) as stream:
            stream.write(uuid.uuid4().bytes)

    def keep_announcing() -> None:
        while not released.wait(BEAT_SECONDS):
            with suppress(OSError):  # one missed beat is within the allowance
                announce()

    try:
        announce()
    except OSError as error:
        raise InputError(
            f"Cannot write to {folder}: {error}. Check the bucket and its credentials."
        ) from None
    heart = threading.Thread(target=keep_announcing, daemon=True)
    heart.start()
    try:
        _outlast_others(folder, own)
        yield
    finally:
        released.set()
        heart.join()
        own.delete()


def _outlast_others(folder: Location, own: Location) -> None:
    def beats() -> dict[Location, bytes]:
        return {file: file.read_bytes() for file in own.parent.files(hidden=True) if file != own}

    if not (first := beats()):
        return
    say(f"Checking whether the job that last wrote to {folder} is still running.")
    for _ in range(SILENT_BEATS):
        time.sleep(BEAT_SECONDS)
        if not beats().items() <= first.items():
            raise _in_use(folder)
    for file in first:
        file.delete()
