"""Simulated serving: what the recorded blocks would have gained, had they been cut short.

A real cut also moves where the next block starts. The replay keeps the recorded starts.
"""

from dataclasses import dataclass

import numpy as np

from calib.metrics.calibration import Floats, Ints
from calib.sts.calibration import cut_lengths, survival
from calib.sts.records import Records
from calib.sts.step_costs import DEFAULT_COSTS, StepCosts

THRESHOLDS = (0.0, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9)
REQUESTS = (1, 4, 16, 64, 256)
SAMPLE = 50_000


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
class Simulation:
    thresholds: dict[float, Gain]
    scheduler: dict[int, Scheduled]  # by requests a step


def sample_of(records: Records) -> Ints:
    """At most `SAMPLE` of the records. They are shuffled, as a step's requests are unrelated."""
    return np.random.default_rng(0).choice(len(records), min(len(records), SAMPLE), replace=False)


def replay(records: Records, confidence: Floats, costs: StepCosts = DEFAULT_COSTS) -> Simulation:
    chosen = sample_of(records)
    records, confidence = records.take(chosen), confidence[:, chosen]
    chances = survival(confidence) * (np.arange(records.block_size)[:, None] < records.lengths)
    cuts = {bar: np.minimum(cut_lengths(confidence, bar), records.lengths) for bar in THRESHOLDS}
    return Simulation(
        {bar: _gain(records, chances, kept) for bar, kept in cuts.items()},
        {size: _scheduled(records, chances, size, costs) for size in REQUESTS if size <= len(records)},
    )


def schedule(chances: Floats, costs: StepCosts) -> Ints:
    """From survival as [position, step, request], the tokens to verify as [step, request]."""
    positions, steps, requests = chances.shape
    # Position comes first within a step, so a stable sort never admits a token before its predecessor.
    flat = chances.transpose(1, 0, 2).reshape(steps, -1)
    order = np.argsort(-flat, axis=1, kind="stable")
    ranked = np.take_along_axis(flat, order, axis=1)
    expected = requests + np.pad(ranked.cumsum(axis=1), ((0, 0), (1, 0)))
    throughput = expected / costs.seconds(requests, requests + np.arange(flat.shape[1] + 1))
    throughput[:, 1:][ranked == 0] = 0  # past a block's end
    admitted = np.empty(flat.shape, bool)
    np.put_along_axis(admitted, order, np.arange(flat.shape[1]) < costs.budget(throughput)[:, None], axis=1)
    return admitted.reshape(steps, positions, requests).sum(axis=1)


def _gain(records: Records, chances: Floats, kept: Ints) -> Gain:
    predicted = (chances * (np.arange(len(chances))[:, None] < kept)).sum(axis=0)
    real = 1 + float(np.minimum(records.accepted, kept).mean())
    return Gain(float(kept.mean()), 1 + float(predicted.mean()), real, real / (1 + float(kept.mean())))


def _scheduled(records: Records, chances: Floats, requests: int, costs: StepCosts) -> Scheduled:
    whole = np.arange(len(records) // requests * requests)
    records, chances = records.take(whole), chances[:, whole]
    kept = schedule(chances.reshape(len(chances), -1, requests), costs).ravel()

    def tokens_per_second(kept: Ints) -> float:
        seconds = costs.seconds(requests, (1 + kept).reshape(-1, requests).sum(axis=1))
        return float((1 + np.minimum(records.accepted, kept)).sum() / seconds.sum())

    return Scheduled(
        **vars(_gain(records, chances, kept)),
        tokens_per_second=tokens_per_second(kept),
        uncut_tokens_per_second=tokens_per_second(records.lengths),
    )
