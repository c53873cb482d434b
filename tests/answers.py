"""Simulated answers with signals, whose true chance of being right is known."""

import numpy as np
import pyarrow as pa

from calib.metrics.recalibration import sigmoid


def simulated(rows, seed=0, *, hidden=0, shift=0.0):
    """`signal_a` and `loss` each see a part of the truth, and a vector of size `hidden` a third."""
    random = np.random.default_rng(seed)
    a, b, c = random.normal(size=(3, rows))
    chance = sigmoid(1 + shift + 2 * a + 1.5 * b + 2 * c * bool(hidden))
    columns = {
        "question_id": [f"q{seed}-{n}" for n in range(rows)],
        "correct": random.random(rows) < chance,
        "chance": chance,
        "signal_a": a,
        "signal_noise": random.normal(size=rows),
        "loss": 1e6 * np.exp(-3 * b),
    }
    if hidden:
        vectors = np.outer(c, np.random.default_rng(0).normal(size=hidden)) + random.normal(
            5, 1, (rows, hidden)
        )
        columns["signal_hidden"] = list(vectors.astype(np.float32))
    return pa.table(columns)
