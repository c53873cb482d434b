"""The published approach to voting: pickled lists, with features recomputed for each subset and setting.

It is kinder than the authors' scripts: within a subset, numpy computes all of a trace's features once.
"""

import pickle
import random
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np

from calib.voting.features import WINDOW

Trace = dict[str, Any]


def load(file: Path) -> list[Trace]:
    with file.open("rb") as stream:
        return [trace for trace in pickle.load(stream)["all_traces"] if trace["extracted_answer"]]


def scaling_study(traces: list[Trace], budgets: list[int], repeats: int) -> list[dict[str, str]]:
    draw = random.Random(0)
    subsets = [draw.sample(traces, n) for n in budgets if n < len(traces) for _ in range(repeats)]
    return [_all_winners(subset) for subset in [*subsets, traces]]


def sweep(traces: list[Trace], alphas: list[float], betas: list[float], positions: list[float]) -> list[str]:
    answers, winners = [trace["extracted_answer"] for trace in traces], {}
    for alpha in alphas:
        for position in positions:
            features = [_mean_and_gain(np.array(trace["confs"]), position) for trace in traces]
            for beta in betas:
                winners[alpha, beta, position] = _cdg(answers, features, alpha, beta)
    return [winners[cell] for cell in sorted(winners)]


def _all_winners(traces: list[Trace]) -> dict[str, str]:
    answers = [trace["extracted_answer"] for trace in traces]
    weights, features = defaultdict(list), []
    for trace in traces:
        values = np.array(trace["confs"])
        total, window = np.append(0, values.cumsum()), min(WINDOW, values.size)
        windows = np.sort(total[window:] - total[:-window]) / window
        features.append(_mean_and_gain(values, 10))
        weights["majority"].append(1.0)
        weights["mean_weighted"].append(features[-1][0])
        weights["tail_weighted"].append(values[-WINDOW:].mean())
        weights["bottom_weighted"].append(windows[: max(1, windows.size // 10)].mean())
        weights["lowest_weighted"].append(windows[0])
    for name in ("tail", "bottom"):
        bar = np.percentile(weights[f"{name}_weighted"], 90)
        weights[f"top10_{name}"] = [weight * (weight >= bar) for weight in weights[f"{name}_weighted"]]
    winners = {method: _winner(answers, values, 1) for method, values in weights.items()}
    return winners | {"cdg": _cdg(answers, features, 0.5, 10)}


def _mean_and_gain(values: np.ndarray, position: float) -> tuple[float, float]:
    span = max(1, int(values.size * position / 100))
    return values.mean(), values[-span:].mean() - values[:span].mean()


def _cdg(answers: list[str], features: list[tuple[float, float]], alpha: float, beta: float) -> str:
    return _winner(answers, [mean + beta * gain for mean, gain in features], alpha)


def _winner(answers: list[str], weights: list[float], alpha: float) -> str:
    votes = defaultdict(list)
    for answer, weight in zip(answers, weights, strict=True):
        votes[answer].append(weight)
    return max(votes, key=lambda answer: len(votes[answer]) ** (alpha - 1) * sum(votes[answer]))
