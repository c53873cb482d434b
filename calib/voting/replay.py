"""What the stopping rules would have spent and scored, by running them on stored traces."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from calib.voting.features import descent_tokens
from calib.voting.poll import Poll
from calib.voting.stopping import CONSENSUS, WARM_UP, Adaptive, DeepConf, FixedBudget

DEEPCONF_KEEPS = (90, 10)


@dataclass
class Replay:
    """Arrays are [budget, order, question]. The first order is the stored one, and the rest are random."""

    budgets: list[int]
    correct: np.ndarray
    samples: np.ndarray
    tokens: np.ndarray


def replay_rules(
    poll: Poll,
    budgets: Sequence[int],
    repeats: int = 5,
    seed: int = 0,
    consensus: float = CONSENSUS,
    warm_up: int = WARM_UP,
) -> dict[str, Replay]:
    """`majority` draws the whole budget. DeepConf appears at the budgets that go past its warm-up."""
    rng = np.random.default_rng(seed)
    orders = [np.arange(poll.question.size), *(poll.shuffled(rng) for _ in range(repeats - 1))]
    replays = {
        "majority": replay(poll, FixedBudget, budgets, orders),
        "adaptive": replay(poll, partial(Adaptive, consensus=consensus), budgets, orders),
    }
    if "lowest" in poll.features and max(budgets) > warm_up:
        for keep in DEEPCONF_KEEPS:
            rule = partial(DeepConf, keep_pct=keep, consensus=consensus, warm_up=warm_up, window=poll.window)
            later = [budget for budget in budgets if budget >= warm_up]
            replays[f"deepconf_keep{keep}"] = replay(poll, rule, later, orders, needs="lowest")
    return replays


def replay(
    poll: Poll,
    make_rule: Callable[[int], FixedBudget],
    budgets: Sequence[int],
    orders: Sequence[np.ndarray],
    needs: str | None = None,
) -> Replay:
    """A run with a smaller budget is the start of one with a larger, so one run serves every budget."""
    traces = _Traces(poll)
    states = [
        state
        for order in map(np.ndarray.tolist, orders)
        for start, size in zip(poll.starts.tolist(), poll.sizes.tolist(), strict=True)
        for state in traces.run(make_rule(min(budgets[-1], size)), order[start : start + size], budgets)
    ]
    results = np.array(states, float).reshape(len(orders), -1, len(budgets), 3).transpose(3, 2, 0, 1)
    winners = results[0].astype(np.int64)
    correct = np.where(winners < 0, poll.verdict_without_winner(needs), np.append(poll.verdict, 0)[winners])
    return Replay(list(budgets), correct, samples=results[1], tokens=results[2])


class _Traces:
    def __init__(self, poll: Poll) -> None:
        self.poll = poll
        self.answers = [None if candidate < 0 else candidate for candidate in poll.candidate.tolist()]
        self.tokens = poll.tokens.tolist()
        self.lowest = poll.features.get("lowest", np.full(poll.question.size, np.nan)).tolist()
        if "length" in poll.features:
            self.step_tokens = descent_tokens(poll.features["length"], poll.window)

    def run(
        self, rule: FixedBudget, rows: list[int], budgets: Sequence[int]
    ) -> Iterator[tuple[object, int, float]]:
        """The leading candidate, the samples and the tokens, at each budget."""
        spent = 0.0
        for budget in budgets:
            while rule.needed and rule.taken < budget:
                row = rows[rule.taken]
                if rule.floor is not None and self.lowest[row] < rule.floor.bar:
                    spent += self._tokens_until(row, rule.floor.bar)
                else:
                    spent += self.tokens[row]
                rule.add(self.answers[row], self.lowest[row])
            leader = rule.leader
            yield -1 if leader is None else leader, rule.taken, spent

    def _tokens_until(self, row: int, bar: float) -> float:
        """Rounded up to the next stored step, so that the saving is never overstated."""
        step = np.count_nonzero(self.poll.features["descent"][row, :-1] >= bar)
        return float(self.step_tokens[row, step])
