"""The stopping rule that spends least within a loss of accuracy, and how that choice holds up elsewhere."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import product
from typing import Any

import numpy as np

from calib.errors import InputError
from calib.metrics.intervals import assign_folds
from calib.metrics.significance import paired_interval
from calib.voting.comparison import FOLDS
from calib.voting.options import VoteOptions
from calib.voting.replay import Replayer, replayable
from calib.voting.sample_set import SampleSet, known_mean, pool
from calib.voting.stopping import RuleOptions

CONSENSUSES = (0.8, 0.85, 0.9, 0.95)
# The values to try, beside the options' own. DeepConf, which is slow to replay, keeps those.
GRIDS: dict[str, dict[str, tuple[Any, ...]]] = {
    "adaptive": {"consensus": (0.7, *CONSENSUSES, 0.99)},
    "race": {"lanes": (4, 6, 8, 12, 16), "consensus": CONSENSUSES},
}
# Few questions are replayed in many orders: with a few thousand replays, chance moves a loss by half a point.
REPLAYS = 20_000
MOST_ORDERS = 200
WORTH_SPEED = 2  # times the fewest tokens, for a rule that is no slower than drawing all at once
FULL = 0  # the first setting draws the whole budget


def cheapest_rule(sample_sets: Sequence[SampleSet], options: VoteOptions, max_loss: float) -> dict[str, Any]:
    """`max_loss` is in points of accuracy against majority over the whole budget."""
    most = max(int(sample_set.sizes.max()) for sample_set in sample_sets)
    budget = min(options.budget or most, most)
    if budget == 1:
        raise InputError("--max-loss needs several samples of each question, and there is one.")
    settings = _settings(sample_sets, options.rule_options, budget)
    results = _replay(sample_sets, settings, budget, options)
    if (count := results.shape[2]) < FOLDS:
        raise InputError(
            f"--max-loss needs at least {FOLDS} questions that have `gold` or `correct`, and `num_tokens` "
            f"or `token_confidence` in every trace. There are {count}."
        )
    fold, questions = assign_folds(None, count, FOLDS, options.seed), np.arange(count)
    # The best of many settings flatters itself, so the boldest drop out until other questions bear it out.
    consensus = np.array([setting.arguments.get("consensus", 1) for setting in settings])
    for least in np.unique(consensus):
        choose = partial(_choose, max_loss=max_loss, allowed=consensus >= least)
        by_fold = np.array([choose(results[..., fold != one])[0] for one in range(FOLDS)])
        held_out = results[:, by_fold[fold], questions]
        if np.mean(results[0, FULL] - held_out[0]) <= max_loss / 100:
            break
    chosen, leanest = choose(results)

    def described(index: int) -> dict[str, Any]:
        means = dict(zip(("accuracy", "tokens", "latency"), results[:, index].mean(1), strict=True))
        flags = settings[index].flags(budget) + " --exact-answers" * options.exact_answers
        return {"rule": settings[index].stop, **settings[index].arguments, "flags": flags, **means}

    (accuracy, tokens, latency), full = held_out.mean(1), described(FULL)
    return {
        "max_loss": max_loss,
        "budget": budget,
        "questions": count,
        "chosen": described(chosen),
        "fewest_tokens": described(leanest),
        "held_out": {
            "accuracy": accuracy,
            "minus_majority": paired_interval(held_out[0] - results[0, FULL]),
            "tokens": tokens,
            "token_share": tokens / full["tokens"],
            "latency": latency,
            "latency_share": latency / full["latency"],
        },
        "settings": [described(index) for index in range(len(settings))],
    }


def _settings(sample_sets: Sequence[SampleSet], base: RuleOptions, budget: int) -> list[RuleOptions]:
    first, *others = (replayable(sample_set, base, budget).values() for sample_set in sample_sets)
    settings = []
    for rule in first:
        if all(rule in own for own in others):
            grid = GRIDS.get(rule.stop, {})
            axes = (sorted({*values, getattr(rule, name)}) for name, values in grid.items())
            settings += [replace(rule, **dict(zip(grid, cell, strict=True))) for cell in product(*axes)]
    return list(dict.fromkeys(replace(rule, lanes=min(rule.lanes, budget)) for rule in settings))


def _replay(
    sample_sets: Sequence[SampleSet], settings: list[RuleOptions], budget: int, options: VoteOptions
) -> np.ndarray:
    """[(correct, tokens, latency), setting, question], for the questions that have all of them."""
    questions = sum(len(sample_set.question_ids) for sample_set in sample_sets)
    orders = min(-(-REPLAYS // questions), MOST_ORDERS)
    by_set = []
    for sample_set in sample_sets:
        replayer = Replayer(sample_set, orders, options.seed)
        replays = (replayer.replay(setting, [budget]) for setting in settings)
        means = np.stack(
            [known_mean(np.concatenate([r.correct, r.tokens, r.latency]), 1) for r in replays], 1
        )
        by_set.append(np.where(np.isnan(means).any((0, 1)), np.nan, means))
    results = pool(sample_sets, by_set)
    return results[..., results[1, FULL] > 0]


def _choose(results: np.ndarray, max_loss: float, allowed: np.ndarray) -> tuple[int, int]:
    """The setting to use, and the one of fewest tokens however slow."""
    accuracy, tokens, latency = results.mean(2)
    cost = np.where(allowed & (accuracy[FULL] - accuracy <= max_loss / 100), tokens, np.inf)
    leanest = int(np.lexsort((latency, cost))[0])
    quick = int(np.lexsort((latency, np.where(latency <= latency[FULL], cost, np.inf)))[0])
    is_worth_it = cost[quick] <= WORTH_SPEED * cost[leanest] and quick != FULL
    return quick if is_worth_it else leanest, leanest
