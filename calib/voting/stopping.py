"""When to stop sampling a question. `generate` runs these rules live, and `vote` replays them.

A rule follows one question and knows nothing of engines. Its caller starts the samples that `start`
names, reports each to `finish`, and aborts what is still running once the rule is `done`.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, ClassVar

import numpy as np

from calib.engines.protocol import Floor
from calib.engines.registry import Ability
from calib.voting.features import WINDOW

CONSENSUS = 0.95
KEEP_PCT = 90
WARM_UP = 16
LANES = 8


class FixedBudget:
    """Draws the whole budget. The other rules stop sooner."""

    options: ClassVar[tuple[str, ...]] = ()  # those of `RuleOptions` that it takes
    ability: ClassVar[Ability | None] = None  # what it needs of an engine
    feature: ClassVar[str | None] = None  # what it needs of a trace

    def __init__(self, budget: int) -> None:
        self.budget = budget
        self.taken = 0
        self.started: set[int] = set()
        self.finished: dict[int, tuple[Hashable | None, float]] = {}
        # Gives equal answers one key, as `AnswerGroups.add` does. It sees them in the order of counting.
        self.group: Callable[[Any], Hashable | None] = _as_it_is
        self.votes: dict[Hashable, float] = defaultdict(float)
        self.floor: Floor | None = None  # where the next traces are to be ended early
        self.needed = min(budget, self._shortfall())  # further samples before the rule could stop

    @property
    def done(self) -> bool:
        return self.needed == 0

    @property
    def leader(self) -> Hashable | None:
        return max(self.votes, key=self.votes.__getitem__, default=None)

    def start(self) -> list[int]:
        """The samples to start now: only those that are sure to be needed."""
        new = [sample for sample in range(self.taken, self.taken + self.needed) if sample not in self.started]
        self.started.update(new)
        return new

    def finish(self, sample: int, answer: Hashable | None, lowest: float = math.nan) -> None:
        """Traces are counted in sample order, whenever they finish."""
        self.started.add(sample)
        self.finished[sample] = answer, lowest
        while self.needed and self.taken in self.finished:
            answer, lowest = self.finished.pop(self.taken)
            self.add(self.group(answer), lowest)

    def add(self, key: Hashable | None, lowest: float = math.nan) -> None:
        """Count the next trace, given its answer's key and its lowest window. None or "" is no answer.

        Once the rule is done, further traces change nothing.
        """
        if self.needed:
            self.taken += 1
            if key is not None and key != "":
                self._count(key, lowest)
            self.needed = min(self.budget - self.taken, self._shortfall())

    def _count(self, answer: Hashable, lowest: float) -> None:
        self.votes[answer] += 1

    def _shortfall(self) -> int:
        return self.budget


class Adaptive(FixedBudget):
    """Adaptive consistency (arXiv 2305.11860): stop once the leader very likely beats the runner-up."""

    options: ClassVar[tuple[str, ...]] = ("consensus",)

    def __init__(self, budget: int, consensus: float = CONSENSUS) -> None:
        self.consensus = consensus
        self.first = self.second = 0  # the two largest counts
        super().__init__(budget)

    def _count(self, answer: Hashable, lowest: float) -> None:
        self.votes[answer] += 1
        if (count := self.votes[answer]) > self.first:
            self.first += 1
        elif count > self.second:
            self.second += 1

    def _shortfall(self) -> int:
        return max(0, _votes_to_beat(self.second, self.consensus) - self.first)


class Race(Adaptive):
    """Adaptive consistency's test on answers in finishing order, with `lanes` traces always running."""

    options = ("lanes", "consensus")
    ability = Ability.ABORTS

    def __init__(self, budget: int, consensus: float = CONSENSUS, lanes: int = LANES) -> None:
        self.lanes = lanes
        self.next_sample = 0
        super().__init__(budget, consensus)

    def start(self) -> list[int]:
        new = []
        while self.needed and len(self.started) < min(self.budget, self.taken + self.lanes):
            if self.next_sample not in self.started:
                self.started.add(self.next_sample)
                new.append(self.next_sample)
            self.next_sample += 1
        return new

    def finish(self, sample: int, answer: Hashable | None, lowest: float = math.nan) -> None:
        self.started.add(sample)
        if self.needed:
            self.add(self.group(answer))


class DeepConf(FixedBudget):
    """Online DeepConf (arXiv 2508.15260): end unsure traces early, and stop once the rest agree.

    The bar keeps `keep_pct` percent of the warm-up's answered traces. A trace votes with its lowest
    window as its weight, if that reaches the bar.
    """

    options = ("keep_pct", "consensus", "warm_up", "window")
    ability = Ability.ENDS_ON_FLOOR
    feature = "lowest"

    def __init__(
        self,
        budget: int,
        keep_pct: float = KEEP_PCT,
        consensus: float = CONSENSUS,
        warm_up: int = WARM_UP,
        window: int = WINDOW,
    ) -> None:
        self.keep_pct, self.consensus, self.window = keep_pct, consensus, window
        self.warm_up = min(warm_up, budget)
        self.warm_traces: list[tuple[Hashable, float]] = []
        self.heaviest = 0.0
        super().__init__(budget)

    def _count(self, answer: Hashable, lowest: float) -> None:
        if math.isnan(lowest):
            return
        if self.floor is None:
            self.warm_traces.append((answer, lowest))
        elif lowest >= self.floor.bar:
            self.votes[answer] += lowest
            self.heaviest = max(self.heaviest, lowest)

    def _shortfall(self) -> int:
        if self.floor is None:
            # The warm-up goes on until there is an answered trace to set the bar by.
            if self.taken < self.warm_up or not self.warm_traces:
                return max(1, self.warm_up - self.taken)
            bar = np.percentile([lowest for _, lowest in self.warm_traces], 100 - self.keep_pct)
            self.floor = Floor(self.window, float(bar))
            for answer, lowest in self.warm_traces:
                self._count(answer, lowest)
        missing = self.consensus * sum(self.votes.values()) - max(self.votes.values())
        if missing <= 0:
            return 0
        # Weights have no ceiling, so this holds unless traces weigh twice the heaviest so far.
        return math.ceil(missing / ((1 - self.consensus) * 2 * self.heaviest))


RULES: dict[str, type[FixedBudget]] = {
    "majority": FixedBudget,
    "adaptive": Adaptive,
    "race": Race,
    "deepconf": DeepConf,
}


@dataclass(frozen=True)
class RuleOptions:
    """A rule, by `generate`'s settings of the same names."""

    stop: str = "majority"
    consensus: float = CONSENSUS
    lanes: int = LANES
    keep_pct: float = KEEP_PCT
    warm_up: int = WARM_UP
    window: int = WINDOW

    @property
    def kind(self) -> type[FixedBudget]:
        return RULES[self.stop]

    @property
    def arguments(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.kind.options}

    def maker(self) -> Callable[[int], FixedBudget]:
        """From a budget to a fresh rule."""
        return partial(self.kind, **self.arguments)

    def flags(self, budget: int) -> str:
        settings = {"samples": budget} | ({"stop": self.stop, **self.arguments} if self.arguments else {})
        return " ".join(f"--{name.replace('_', '-')} {value}" for name, value in settings.items())


def _as_it_is(answer: Hashable | None) -> Hashable | None:
    return answer


@cache
def _votes_to_beat(second: int, consensus: float) -> int:
    """The least a >= b with 1 - I_0.5(a + 1, b + 1) >= consensus, for b = `second`."""
    # I_0.5(a + 1, b + 1) is the chance of at most b heads in a + b + 1 fair tosses: exact in integers.
    first = max(second, 1)
    tosses = first + second + 1
    ways = sum(math.comb(tosses, heads) for heads in range(second + 1))
    while 1 - ways / 2**tosses < consensus:
        ways = 2 * ways - math.comb(tosses, second)
        first, tosses = first + 1, tosses + 1
    return first
