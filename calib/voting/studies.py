"""The paper's studies: accuracy against traces and position, and right traces against wrong ones."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from calib.metrics.intervals import known_interval
from calib.metrics.significance import compare_unpaired
from calib.voting.rules import Cdg, methods_for, score, vote
from calib.voting.sample_set import SampleSet, known_mean

ABLATED_POSITIONS = (5.0, 10.0, 15.0, 20.0, 25.0, 30.0)
HISTOGRAM_BINS = 30


def doubling_budgets(most: int) -> list[int]:
    """The paper's 8, 16, ... up to `most`. From 1 where that would leave too few points for a curve."""
    return [2**power for power in range(3 if most >= 64 else 0, (most - 1).bit_length())] + [most]


def scaling(
    sample_set: SampleSet, cdg: Cdg, budgets: Sequence[int], repeats: int, seed: int
) -> dict[str, np.ndarray]:
    """Each method's verdicts on random subsets of the traces: [budget, repeat, question].

    All methods see the same subsets. A question with fewer traces than the budget uses them all.
    """
    rng = np.random.default_rng(seed)
    ranks = [sample_set.shuffled(rng) - sample_set.starts[sample_set.question] for _ in range(repeats)]
    verdicts = {}
    for method in methods_for(sample_set):
        verdicts[method] = np.empty((len(budgets), repeats, len(sample_set.question_ids)))
        for row, budget in enumerate(budgets):
            subsets = ranks if budget < sample_set.sizes.max() else ranks[:1]
            verdicts[method][row] = [vote(sample_set, method, cdg, rank < budget).correct for rank in subsets]
    return verdicts


def position_ablation(sample_set: SampleSet, cdg: Cdg) -> dict[str, list[float]]:
    votes = [vote(sample_set, "cdg", cdg._replace(position_pct=position)) for position in ABLATED_POSITIONS]
    return {
        "position_pct": list(ABLATED_POSITIONS),
        "accuracy": [float(known_mean(one.correct)) for one in votes],
    }


def gain_test(sample_set: SampleSet, cdg: Cdg) -> dict[str, Any]:
    """Does confidence rise more in right traces than in wrong ones?"""
    gain = sample_set.gain(cdg.position_pct)
    right, wrong = _sides(sample_set)
    # The paper's tests pool traces, so easy questions against hard ones count too. A vote cannot use that.
    within = sample_set.mean_by_question(np.where(right, gain, np.nan)) - sample_set.mean_by_question(
        np.where(wrong, gain, np.nan)
    )
    return {
        "right": int(right.sum()),
        "wrong": int(wrong.sum()),
        "gain_right": float(known_mean(gain[right])),
        "gain_wrong": float(known_mean(gain[wrong])),
        **compare_unpaired(gain[right], gain[wrong])._asdict(),
        "within_question": known_interval(within),
    }


def profiles(weighted_sets: Sequence[tuple[SampleSet, Cdg]]) -> dict[str, Any]:
    """Right against wrong, over these sample sets: the confidence curve, and histograms as shares."""
    samples: dict[str, list[tuple[np.ndarray, np.ndarray]]] = {}
    for sample_set, cdg in weighted_sets:
        right, wrong = _sides(sample_set)
        features = {name: sample_set.features[name] for name in ("curve", "mean", "tail")}
        for name, values in (features | {"gain": sample_set.gain(cdg.position_pct)}).items():
            samples.setdefault(name, []).append((values[right], values[wrong]))
        tally, scores = score(sample_set, "cdg", cdg)
        verdict = sample_set.verdict[tally.candidates]
        samples.setdefault("score", []).append((scores[verdict == 1], scores[verdict == 0]))
    pooled = {
        name: [np.concatenate(side) for side in zip(*pairs, strict=True)] for name, pairs in samples.items()
    }
    right_curve, wrong_curve = (known_mean(side.astype(float), 0) for side in pooled.pop("curve"))
    return {
        "curve": {"right": right_curve, "wrong": wrong_curve},
        "histograms": {name: _histogram(*sides) for name, sides in pooled.items()},
    }


def _sides(sample_set: SampleSet) -> tuple[np.ndarray, np.ndarray]:
    voting = (sample_set.candidate >= 0) & (sample_set.features["length"] > 0)
    return voting & (sample_set.correct == 1), voting & (sample_set.correct == 0)


def _histogram(right: np.ndarray, wrong: np.ndarray) -> dict[str, np.ndarray]:
    edges = np.histogram_bin_edges(np.concatenate([right, wrong]), HISTOGRAM_BINS)
    shares = {
        name: np.histogram(values, edges)[0] / (values.size or np.nan)
        for name, values in (("right", right), ("wrong", wrong))
    }
    return {"centres": (edges[:-1] + edges[1:]) / 2, **shares}
