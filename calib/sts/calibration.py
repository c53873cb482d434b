"""From a drafter's logits to chances of acceptance, and the files that hold that map."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from calib.errors import InputError
from calib.metrics.calibration import Floats, Ints
from calib.metrics.recalibration import sigmoid
from calib.storage import Location

CLAMP = 1e-8
TEMPERATURE_FILE = "calibration.json"
BIAS_FILE = "bias_calibration.json"


@dataclass(frozen=True)
class Calibration:
    """Token k is accepted, given that those before it were, with chance sigmoid(scale_k * z_k + bias_k)."""

    scales: Floats
    biases: Floats

    @classmethod
    def of_temperatures(cls, temperatures: Sequence[float]) -> "Calibration":
        return cls(1 / np.asarray(temperatures, np.float64), np.zeros(len(temperatures)))

    @classmethod
    def identity(cls, block_size: int) -> "Calibration":
        return cls.of_temperatures([1.0] * block_size)

    def confidence(self, logits: Floats) -> Floats:
        """The conditional chances for `logits`, both [position, record]."""
        return sigmoid(logits * self.scales[: len(logits), None] + self.biases[: len(logits), None])

    def as_bias_file(self) -> dict[str, Any]:
        # With no `temperatures` key, an engine that has no bias term fails to load it.
        return {"format": "calib-scale-and-bias", "scales": self.scales, "biases": self.biases}


def survival(confidence: Floats) -> Floats:
    """The chance that a token and all before it are accepted: [position, record]."""
    chances = np.array(confidence, np.float64)
    for earlier, later in pairwise(chances):  # several times as fast as cumprod down the columns
        later *= earlier
    return chances.clip(CLAMP, 1 - CLAMP, out=chances)


def cut_lengths(confidence: Floats, threshold: float) -> Ints:
    """How many tokens of each block come before the first whose confidence is below `threshold`."""
    return np.logical_and.accumulate(confidence >= threshold, axis=0).sum(axis=0)


def load_calibration(source: str, block_size: int) -> Calibration:
    """Read a temperature file (ours, DeepSpec's or SGLang's), a bias file, or the run folder of `sts`."""
    file = Location.of(source)
    if file.is_dir():
        file = file / TEMPERATURE_FILE
    if not file.exists():
        raise InputError(f"{file} does not exist. Name the {TEMPERATURE_FILE} that `calib sts` writes.")
    content = file.read_json()

    def numbers(key: str) -> list[float]:
        values = content.get(key) if isinstance(content, dict) else None
        if not isinstance(values, list) or not all(
            type(value) in (int, float) and math.isfinite(value) for value in values
        ):
            raise InputError(f"{file} needs `{key}`: a list of finite numbers, as `calib sts` writes it.")
        if len(values) != block_size:
            raise InputError(
                f"{file} has {len(values)} {key}, but the drafter's blocks have {block_size} tokens. "
                "Fit on records of this drafter and block size."
            )
        return values

    if isinstance(content, dict) and "biases" in content:
        return Calibration(np.array(numbers("scales"), np.float64), np.array(numbers("biases"), np.float64))
    temperatures = numbers("temperatures")
    if min(temperatures) <= 0:
        raise InputError(f"{file} has the temperature {min(temperatures)}. Each must be above 0.")
    return Calibration.of_temperatures(temperatures)
