"""One driver at a time in a run folder. A dead driver holds nothing."""

import signal
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress

from filelock import FileLock, Timeout

from calib.errors import InputError, JobError
from calib.storage import Location
from rayjobs.cli.console import say

BEAT_SECONDS = 3.0
SILENT_BEATS = 5
LOST = signal.SIGUSR1  # not SIGINT, which a job in the background ignores


def exclusive(folder: Location) -> AbstractContextManager[Callable[[], None]]:
    """Gives a function that raises if the folder has been lost to another driver."""
    return _file_lock(folder) if folder.is_local else _lease(folder)


def _in_use(folder: Location) -> InputError:
    return InputError(f"Another job is writing to {folder}. Wait for it, or choose another --out.")


@contextmanager
def _file_lock(folder: Location) -> Iterator[Callable[[], None]]:
    try:
        held = FileLock((folder / ".lock").path, mode=0o666).acquire(blocking=False)
    except Timeout:
        raise _in_use(folder) from None
    except OSError as error:
        raise InputError(f"Cannot write to {folder}: {error.strerror}. Choose another --out.") from None
    with held:
        yield lambda: None


@contextmanager
def _lease(folder: Location) -> Iterator[Callable[[], None]]:
    """Buckets have no locks. Each driver keeps rewriting a file of its own, and yields to any that changes.

    Announcing comes before looking, so of two drivers that start together at least one sees the other.
    A driver that finds its file removed was silent for too long, and must write nothing more.
    """
    own = folder / f".lock/.{uuid.uuid4().hex}"
    released, lost = threading.Event(), threading.Event()
    driver = threading.get_ident()
    is_main = threading.current_thread() is threading.main_thread()
    taken_over = JobError(f"This job lost contact with {folder} for too long, and another has taken it over.")

    def check() -> None:
        if lost.is_set() or not own.exists():
            raise taken_over

    def announce() -> None:
        with own.filesystem.open_output_stream(own.path) as stream:
            stream.write(uuid.uuid4().bytes)

    def keep_announcing() -> None:
        while not released.wait(BEAT_SECONDS):
            with suppress(OSError):  # one missed beat is within the allowance
                if not own.exists():
                    lost.set()
                    if is_main:
                        signal.pthread_kill(driver, LOST)
                    return
                announce()

    try:
        announce()
    except OSError as error:
        raise InputError(
            f"Cannot write to {folder}: {error}. Check the bucket and its credentials."
        ) from None
    handler = signal.signal(LOST, signal.default_int_handler) if is_main else None
    heart = threading.Thread(target=keep_announcing, daemon=True)
    heart.start()
    try:
        _outlast_others(folder, own)
        yield check
    except KeyboardInterrupt:
        if lost.is_set():
            raise taken_over from None
        raise
    finally:
        released.set()
        heart.join()
        if is_main:
            signal.signal(LOST, handler or signal.SIG_DFL)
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
