"""What a step of the target costs: our own table, or either of SGLang's."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Annotated, Protocol

import numpy as np
from pydantic import Field, FiniteFloat, TypeAdapter, ValidationError

from calib.errors import InputError
from calib.metrics.calibration import Floats, Ints
from calib.traces.columns import match_columns
from calib.traces.files import read_table

Positive = Annotated[FiniteFloat, Field(gt=0)]


class StepCosts(Protocol):
    def seconds(self, requests: int, tokens: Ints) -> Floats:
        """The time of steps that verify so many tokens, anchors included."""
        ...

    def budget(self, throughput: Floats) -> Ints:
        """How many draft tokens each step verifies, given its expected speed as [step, budget]."""
        ...


@dataclass(frozen=True)
class StepRates:
    """Steps a second at rising numbers of tokens. A step's time is linear between them."""

    tokens: tuple[float, ...]
    steps_per_second: tuple[float, ...]

    def seconds(self, requests: int, tokens: Ints) -> Floats:
        within = np.interp(tokens, self.tokens, 1 / np.array(self.steps_per_second))
        return within * _beyond(tokens, self.tokens[-1])

    def budget(self, throughput: Floats) -> Ints:
        """The paper's scheduler stops at the first token that does not raise the speed."""
        return np.logical_and.accumulate(np.diff(throughput, axis=1) > 0, axis=1).sum(axis=1)


class _SglangPlanner:
    def budget(self, throughput: Floats) -> Ints:
        """SGLang takes the best of all budgets, so a jump in its table does not end the search."""
        return throughput.argmax(axis=1)


@dataclass(frozen=True)
class SglangRates(_SglangPlanner):
    """Each rate holds from its number of tokens up to the next."""

    sample_batch_tokens: tuple[Positive, ...]
    sample_steps_per_sec: tuple[Positive, ...]
    max_batch_tokens: Positive

    def __post_init__(self) -> None:
        _check_curve(self, "sample_batch_tokens", "sample_steps_per_sec")
        if self.max_batch_tokens < self.sample_batch_tokens[-1]:
            raise ValueError("max_batch_tokens is below the last of sample_batch_tokens")

    def seconds(self, requests: int, tokens: Ints) -> Floats:
        row = np.searchsorted(self.sample_batch_tokens[1:], tokens, side="right")
        return _beyond(tokens, self.max_batch_tokens) / np.array(self.sample_steps_per_sec)[row]


@dataclass(frozen=True)
class SglangAdditiveCosts(_SglangPlanner):
    """A fixed time, plus one for the requests and one for the tokens, each linear between its probes."""

    bias_seconds: Positive
    bs_probes: tuple[FiniteFloat, ...]
    alpha_seconds: tuple[FiniteFloat, ...]
    m_probes: tuple[FiniteFloat, ...]
    theta_seconds: tuple[FiniteFloat, ...]

    def __post_init__(self) -> None:
        _check_curve(self, "bs_probes", "alpha_seconds")
        _check_curve(self, "m_probes", "theta_seconds")
        if self.bias_seconds + min(self.alpha_seconds) + min(self.theta_seconds) <= 0:
            raise ValueError("its terms add up to a step that takes no time")

    def seconds(self, requests: int, tokens: Ints) -> Floats:
        fixed = self.bias_seconds + np.interp(requests, self.bs_probes, self.alpha_seconds)
        within = fixed + np.interp(tokens, self.m_probes, self.theta_seconds)
        return within * _beyond(tokens, self.m_probes[-1])


# By a key that only that form has.
SGLANG_FORMS: dict[str, type[StepCosts]] = {
    "bias_seconds": SglangAdditiveCosts,
    "sample_batch_tokens": SglangRates,
}
# An illustration, not a measurement: a step takes 10 ms, and 0.05 ms more for each token.
DEFAULT_COSTS = StepRates((1, 16384), (1 / 0.01005, 1 / 0.8292))


def read_step_costs(source: str) -> StepCosts:
    table = read_table(source)
    for key, form in SGLANG_FORMS.items():
        if key in table.column_names and len(table) == 1:
            try:
                return TypeAdapter(form).validate_python(table.to_pylist()[0])
            except ValidationError as error:
                fault = error.errors()[0]
                cause = ": ".join([*map(str, fault["loc"][:1]), fault["msg"].removeprefix("Value error, ")])
                raise InputError(f"{source} is not a step-cost table as SGLang writes it: {cause}.") from None
    ours = ("tokens", "steps_per_second")
    columns = match_columns(table.column_names, ours, {}, source)
    try:
        values = np.array([table[columns[name]].to_pylist() for name in ours], np.float64)
    except (KeyError, ValueError, TypeError):
        values = np.empty((2, 0))
    if not (
        values.ndim == 2
        and 2 <= len(set(values[0])) == len(values[0])
        and (np.isfinite(values) & (values > 0)).all()
        and not (values[0] % 1).any()  # 2.048 is some countries' 2048
    ):
        raise InputError(
            f"{source} needs the columns tokens and steps_per_second, and two or more rows of plain numbers "
            "above 0 (such as 2048 and 72.5). Tokens are whole and distinct. Or name SGLang's JSON."
        )
    return StepRates(*map(tuple, values[:, values[0].argsort()].tolist()))


def _beyond(tokens: Ints, last: float) -> Floats:
    """Past a table's end, a step's time grows with its tokens. Held flat, it would make them free."""
    return np.maximum(tokens / max(last, 1), 1)


def _check_curve(table: object, probes: str, values: str) -> None:
    x, y = getattr(table, probes), getattr(table, values)
    if not x or len(x) != len(y) or any(later <= earlier for earlier, later in pairwise(x)):
        raise ValueError(f"{probes} must rise, and {values} must have one value for each")
