"""What every benchmark shares: a figure, a clock, and where the sample data is."""

import os
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from calib.errors import InputError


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


def sample_data() -> Path:
    if "CALIB_TEST_DATA" not in os.environ:
        raise InputError("This benchmark needs the sample data: set CALIB_TEST_DATA to its folder.")
    return Path(os.environ["CALIB_TEST_DATA"])
