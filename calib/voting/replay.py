"""What the stopping rules would have spent and scored, by running them on stored traces.

Time is counted in tokens: every running trace writes one a tick, so stored lengths give the finishing order.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from heapq import heappop, heappush

import numpy as np

from calib.voting.features import descent_tokens
from calib.voting.sample_set import SampleSet
from calib.voting.stopping import FixedBudget, Race, RuleOptions

DEEPCONF_KEEPS = (90, 10)

MakeRule = Callable[[int], FixedBudget]
State = tuple[object, int, float, float]  # the leading candidate or -1, samples started, tokens, latency


@dataclass
class Replay:
    """Arrays are [budget, order, question]."""

    budgets: list[int]
    correct: np.ndarray
    samples: np.ndarray
    tokens: np.ndarray
    latency: np.ndarray


def replayable(sample_set: SampleSet, options: RuleOptions, budget: int) -> dict[str, RuleOptions]:
    """The rules that these traces have the evidence for. `majority` draws the whole budget."""
    stops = ["majority", "adaptive", *["race"] * bool(np.isfinite(sample_set.tokens).any())]
    rules = {stop: replace(options, stop=stop) for stop in stops}
    if "lowest" in sample_set.features and budget > options.warm_up:
        rules |= {
            f"deepconf_keep{keep}": replace(options, stop="deepconf", keep_pct=keep)
            for keep in DEEPCONF_KEEPS
        }
    return rules


class Replayer:
    """Replays rules on the same orders of samples: first the stored one, then random ones."""

    def __init__(self, sample_set: SampleSet, orders: int = 1, seed: int = 0) -> None:
        self.sample_set, self.orders = sample_set, orders
        rng, count = np.random.default_rng(seed), sample_set.question.size
        self.runs = [
            rows.tolist()
            for order in (np.arange(count), *(sample_set.shuffled(rng) for _ in range(orders - 1)))
            for rows in np.split(order, sample_set.starts[1:])
        ]
        self.answers = [None if candidate < 0 else candidate for candidate in sample_set.candidate.tolist()]
        self.tokens = np.nan_to_num(sample_set.tokens).tolist()
        self.lowest = sample_set.features.get("lowest", np.full(count, np.nan)).tolist()
        if "length" in sample_set.features:
            self.step_tokens = descent_tokens(sample_set.features["length"], sample_set.window)

    def replay(self, options: RuleOptions, budgets: Sequence[int]) -> Replay:
        """`budgets` rise. A question with a trace of unknown length has no cost, and no race."""
        sample_set, make_rule, kind = self.sample_set, options.maker(), options.kind
        budgets = [budget for budget in budgets if budget >= options.warm_up or not kind.feature]
        is_race = issubclass(kind, Race)
        run = self._races if is_race else self._in_sample_order
        states = [state for rows in self.runs for state in run(make_rule, rows, budgets)]
        results = np.array(states, float).reshape(self.orders, -1, len(budgets), 4).transpose(3, 2, 0, 1)
        winners = results[0].astype(np.int64)
        otherwise = sample_set.verdict_without_winner(kind.feature)
        results[0] = np.where(winners < 0, otherwise, np.append(sample_set.verdict, 0)[winners])
        results[0 if is_race else 2 :, ..., np.isnan(sample_set.by_question(sample_set.tokens))] = np.nan
        return Replay(budgets, *results)

    def _in_sample_order(
        self, make_rule: MakeRule, rows: list[int], budgets: Sequence[int]
    ) -> Iterator[State]:
        """A run with a smaller budget is the start of one with a larger, so one run serves every budget."""
        rule, spent, clock = make_rule(min(budgets[-1], len(rows))), 0.0, 0.0
        starts: list[float] = []
        for budget in budgets:
            while rule.needed and (sample := rule.taken) < budget:
                starts += [clock] * (sample + rule.needed - len(starts))
                row = rows[sample]
                tokens = self.tokens[row]
                if rule.floor is not None and self.lowest[row] < rule.floor.bar:
                    tokens = self._tokens_until(row, rule.floor.bar)
                spent, clock = spent + tokens, max(clock, starts[sample] + tokens)
                rule.add(self.answers[row], self.lowest[row])
            yield _leader(rule), rule.taken, spent, clock

    def _races(self, make_rule: MakeRule, rows: list[int], budgets: Sequence[int]) -> Iterator[State]:
        state, limit = None, 0
        for budget in budgets:
            if state is None or state[1] == limit < len(rows):  # else a larger budget changes nothing
                limit = min(budget, len(rows))
                state = self._race(make_rule(limit), rows)
            yield state

    def _race(self, rule: FixedBudget, rows: list[int]) -> State:
        running: list[tuple[float, int]] = []
        spent = clock = 0.0
        while rule.needed:
            for sample in rule.start():
                heappush(running, (clock + self.tokens[rows[sample]], sample))
            spent += (running[0][0] - clock) * len(running)
            clock, sample = heappop(running)
            rule.finish(sample, self.answers[rows[sample]])
        return _leader(rule), len(rule.started), spent, clock

    def _tokens_until(self, row: int, bar: float) -> float:
        """Rounded up to the next stored step, so that the saving is never overstated."""
        step = np.count_nonzero(self.sample_set.features["descent"][row, :-1] >= bar)
        return float(self.step_tokens[row, step])


def _leader(rule: FixedBudget) -> object:
    return -1 if (leader := rule.leader) is None else leader
