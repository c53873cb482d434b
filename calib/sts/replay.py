"""Simulated serving: what the recorded blocks would have gained, had they been cut short.

A real cut also moves where the next block starts. The replay keeps the recorded starts.
"""

from dataclasses import dataclass

import numpy as np

from calib.errors import InputError
from calib.metrics.calibration import Floats, Ints
from calib.sts.calibration import cut_lengths, survival
from calib.sts.records import Records
from calib.traces.columns import match_columns
from calib.traces.files import read_table

THRESHOLDS = (0.0, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9)
REQUESTS = (1, 4, 16, 64, 256)
SAMPLE = 50_000


@dataclass(frozen=True)
class StepRates:
    """Steps a second of the target, at rising numbers of verified tokens a step."""

    tokens: tuple[float, ...]
    steps_per_second: tuple[float, ...]

    @classmethod
    def read(cls, source: str) -> "StepRates":
        """From a table with the columns `tokens` and `steps_per_second`."""
        table, ours = read_table(source), ("tokens", "steps_per_second")
        columns = match_columns(table.column_names, ours, {}, source)
        try:
            values = np.array([table[columns[name]].to_pylist() for name in ours], np.float64)
        except (KeyError, ValueError, TypeError):
            values = np.empty((2, 0))
        if not (2 <= len(set(values[0])) == len(values[0]) and (np.isfinite(values) & (values > 0)).all()):
            raise InputError(
                f"{source} needs the columns tokens and steps_per_second, and two or more rows of plain "
                "numbers above 0 (such as 64 and 72.5), with no number of tokens twice."
            )
        return cls(*map(tuple, values[:, values[0].argsort()].tolist()))

    def at(self, tokens: Ints) -> Floats:
        """A step's time is linear between the rows, and grows with its tokens past the last."""
        seconds = np.interp(tokens, self.tokens, 1 / np.array(self.steps_per_second))
        return 1 / (seconds * np.maximum(tokens / self.tokens[-1], 1))


# An illustration, not a measurement: a step takes 10 ms, and 0.05 ms more for each token.
DEFAULT_RATES = StepRates((1, 16384), (1 / 0.01005, 1 / 0.8292))


@dataclass
class Gain:
    """Means over rounds. A round also verifies its anchor, and gains the target's own token."""

    drafted: float
    predicted_length: float
    real_length: float
    gained_per_verified: float


@dataclass
class Scheduled(Gain):
    tokens_per_second: float
    uncut_tokens_per_second: float


@dataclass
class Replay:
    thresholds: dict[float, Gain]
    scheduler: dict[int, Scheduled]  # by requests a step


def replay(records: Records, confidence: Floats, rates: StepRates = DEFAULT_RATES) -> Replay:
    """Shuffled, as a step's requests are unrelated, and limited to `SAMPLE` records."""
    chosen = np.random.default_rng(0).choice(len(records), min(len(records), SAMPLE), replace=False)
    records, confidence = records.take(chosen), confidence[:, chosen]
    chances = survival(confidence) * (np.arange(records.block_size)[:, None] < records.lengths)
    cuts = {bar: np.minimum(cut_lengths(confidence, bar), records.lengths) for bar in THRESHOLDS}
    return Replay(
        {bar: _gain(records, chances, kept) for bar, kept in cuts.items()},
        {size: _scheduled(records, chances, size, rates) for size in REQUESTS if size <= len(records)},
    )


def schedule(chances: Floats, rates: StepRates) -> Ints:
    """The paper's scheduler. From survival as [position, step, request], tokens kept as [step, request]."""
    positions, steps, requests = chances.shape
    # Position comes first within a step, so a stable sort never admits a token before its predecessor.
    flat = chances.transpose(1, 0, 2).reshape(steps, -1)
    order = np.argsort(-flat, axis=1, kind="stable")
    ranked = np.take_along_axis(flat, order, axis=1)
    expected = requests + np.pad(ranked.cumsum(axis=1), ((0, 0), (1, 0)))
    throughput = expected * rates.at(requests + np.arange(flat.shape[1] + 1))
    admitted = np.empty(flat.shape, bool)
    raises = (np.diff(throughput, axis=1) > 0) & (ranked > 0)
    np.put_along_axis(admitted, order, np.logical_and.accumulate(raises, axis=1), axis=1)
    return admitted.reshape(steps, positions, requests).sum(axis=1)


def _gain(records: Records, chances: Floats, kept: Ints) -> Gain:
    predicted = (chances * (np.arange(len(chances))[:, None] < kept)).sum(axis=0)
    real = 1 + float(np.minimum(records.accepted, kept).mean())
    return Gain(float(kept.mean()), 1 + float(predicted.mean()), real, real / (1 + float(kept.mean())))


def _scheduled(records: Records, chances: Floats, requests: int, rates: StepRates) -> Scheduled:
    whole = np.arange(len(records) // requests * requests)
    records, chances = records.take(whole), chances[:, whole]
    kept = schedule(chances.reshape(len(chances), -1, requests), rates).ravel()

    def tokens_per_second(kept: Ints) -> float:
        seconds = 1 / rates.at((1 + kept).reshape(-1, requests).sum(axis=1))
        return float((1 + np.minimum(records.accepted, kept)).sum() / seconds.sum())

    return Scheduled(
        **vars(_gain(records, chances, kept)),
        tokens_per_second=tokens_per_second(kept),
        uncut_tokens_per_second=tokens_per_second(records.lengths),
    )
