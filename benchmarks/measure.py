"""What every benchmark shares: figures, clocks, and where the sample data is."""

import os
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from calib.errors import InputError, JobError


@dataclass
class Figure:
    """Our value, beside the baseline's from the same run where there is one."""

    name: str
    ours: float
    unit: str
    baseline: float | None = None
    lower_is_better: bool = False
    target: str = ""

    @property
    def ratio(self) -> float | None:
        if self.baseline is None:
            return None
        return self.baseline / self.ours if self.lower_is_better else self.ours / self.baseline


def seconds(work: Callable[[], object], repeats: int = 1) -> float:
    """The shortest wall time of `repeats` calls."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)


def command(*arguments: object) -> tuple[float, float]:
    """The wall time of `calib ARGUMENTS`, and the most gigabytes that any one of its processes held."""
    start, peak = time.perf_counter(), 0
    with tempfile.TemporaryFile("w+") as log:
        job = psutil.Popen([sys.executable, "-m", "rayjobs", *map(str, arguments)], stdout=log, stderr=log)
        finished = threading.Event()

        def watch() -> None:
            nonlocal peak
            while not finished.wait(0.2):
                with suppress(psutil.NoSuchProcess):
                    peak = max(peak, *map(peak_bytes, [job, *job.children(recursive=True)]))

        threading.Thread(target=watch, daemon=True).start()
        status = job.wait()
        elapsed = time.perf_counter() - start
        finished.set()
        if status:
            log.seek(0)
            raise JobError(f"calib {arguments[0]} exited with status {status}: {log.read()[-2000:]}")
    return elapsed, peak / 1e9


def peak_bytes(process: psutil.Process) -> int:
    with suppress(OSError, IndexError):  # it has ended
        return 1024 * int(Path(f"/proc/{process.pid}/status").read_text().split("VmHWM:")[1].split()[0])
    return 0


def show(topic: str, figures: Iterable[Figure]) -> None:
    print(f"\n## {topic}\n\n| Figure | calib | Baseline | Ratio | Target |\n|---|---|---|---|---|")
    for figure in figures:
        ours, baseline = (
            "" if value is None else f"{float(f'{value:.3g}'):,g} {figure.unit}".strip()
            for value in (figure.ours, figure.baseline)
        )
        ratio = "" if figure.ratio is None else f"{figure.ratio:.2f}x"
        print(f"| {figure.name} | {ours} | {baseline} | {ratio} | {figure.target} |", flush=True)


def sample_data() -> Path:
    if "CALIB_TEST_DATA" not in os.environ:
        raise InputError("This benchmark needs the sample data: set CALIB_TEST_DATA to its folder.")
    return Path(os.environ["CALIB_TEST_DATA"])
