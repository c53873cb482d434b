"""The input of `fit`: answers with their verdicts and signals, and the question of each."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from calib.errors import InputError
from calib.estimators.costs import nominal_costs
from calib.metrics.calibration import Floats, Ints
from calib.metrics.groups import ranks
from calib.policy.conditions import Conditions, Costs, conditions_of, costs_of, parse_costs
from calib.policy.signals import (
    RAW_CONFIDENCE,
    is_present,
    is_vector,
    read_signal,
    scalars,
    vector_sizes,
)
from calib.traces.files import concat
from calib.traces.keys import UNKNOWN_MODEL, text_ids
from calib.traces.readers import iter_traces
from calib.traces.schema import KEY, SIGNAL_PREFIX, with_columns
from calib.traces.scorers import POLICY, SCORER_KEY, name_scorers

ASKED = ("question", "context", "messages")
# Signals are compared on the answers that have them all, which must be this share of the graded ones.
MIN_COMPLETE = 0.5


@dataclass
class Labelled:
    signals: dict[str, pa.ChunkedArray]
    present: dict[str, NDArray[np.bool_]]
    correct: Floats  # NaN where there is no verdict
    questions: Ints
    datasets: NDArray[np.str_]
    conditions: Conditions
    costs: Costs
    unused: dict[str, str]  # signals, each with the reason

    def having(self, signals: Sequence[str]) -> NDArray[np.bool_]:
        """The rows with a verdict and these signals."""
        return np.logical_and.reduce([~np.isnan(self.correct), *(self.present[name] for name in signals)])

    def count_questions(self, rows: NDArray[np.bool_]) -> int:
        return np.unique(self.questions[rows]).size


def read_labelled(inputs: Sequence[Any], signals: Sequence[str] = (), **reading: Any) -> Labelled:
    """The default signals are every `signal_*` column and `confidence`. `reading` goes to `iter_traces`."""
    if "correct" in signals:
        raise InputError("`correct` is the verdict that the policy predicts, so it cannot be a signal.")
    conditions = conditions_of(inputs)
    wanted = list(signals) or [f"{SIGNAL_PREFIX}*", "confidence"]
    columns = [*wanted, *ASKED, *SCORER_KEY, POLICY, RAW_CONFIDENCE]
    batches = iter_traces(inputs, required=["correct", *signals], columns=columns, **reading)
    table = name_scorers(concat([_with_text_ids(batch) for batch in batches]))
    if table["correct"].null_count == len(table):
        raise InputError("No row has a verdict in `correct`. Add verdicts with `calib grade`.")
    found = [name for name in table.column_names if name.startswith(SIGNAL_PREFIX)]
    found += ["confidence"] * ("confidence" in table.column_names)
    read = {name: read_signal(table, name) for name in signals or found}
    for name, column in read.items():
        if is_vector(column) and len(sizes := vector_sizes(column)) > 1:
            raise InputError(
                f"The vectors in {name!r} differ in size ({sizes[0]}, {sizes[-1]}). Use one model's."
            )
    model = _only(table, "model")
    labelled = Labelled(
        read,
        {name: is_present(column) for name, column in read.items()},
        scalars(table["correct"]),
        _questions(table),
        table["dataset"].to_numpy().astype(str),
        replace(
            conditions,
            model=conditions.model or (None if model == UNKNOWN_MODEL else model),
            conversations=bool(table["is_conversation"].to_numpy().mean() > 0.5),
        ),
        parse_costs(nominal_costs(read)) | costs_of(inputs),
        {},
    )
    _leave_out_useless(labelled, keep_sparse=bool(signals))
    if "confidence" in labelled.signals and "scorer" in table.column_names:
        by_policy = table[POLICY].is_valid().to_numpy() if POLICY in table.column_names else False
        _only(
            table.select(["scorer"]).filter(labelled.present["confidence"] & np.logical_not(by_policy)),
            "scorer",
        )
    return labelled


def _only(table: pa.Table, name: str) -> str | None:
    values = table[name].unique().drop_null().to_pylist() if name in table.column_names else []
    if len(values) > 1:
        raise InputError(
            f"The rows have {len(values)} values of `{name}` ({', '.join(values[:3])}), and a policy holds "
            f"for one. Fit each apart, or pass --column {name}= to treat them as one."
        )
    return next(iter(values), None)


def _with_text_ids(batch: pa.Table) -> pa.Table:
    """A short id in place of all that was asked, so that memory does not depend on its length."""
    asked = [name for name in ASKED if name in batch.column_names]
    is_conversation = batch["messages"].is_valid() if "messages" in asked else pa.repeat(False, len(batch))
    return with_columns(batch.drop_columns(asked), question=text_ids(batch), is_conversation=is_conversation)


def _questions(table: pa.Table) -> Ints:
    """Rows are of one question if they share its id, or its text under any id and in any data set."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    by_id = ranks(table, KEY[1:3])
    worded = table["question"].is_valid().to_numpy()
    by_text = len(table) + ranks(table.select(["question"]).drop_null(), ["question"])
    links = coo_array((np.ones(by_text.size), (by_id[worded], by_text)), shape=(2 * len(table),) * 2)
    return connected_components(links, directed=False)[1][by_id].astype(np.int64)


def _leave_out_useless(labelled: Labelled, *, keep_sparse: bool) -> None:
    signals, graded = labelled.signals, labelled.having([]).sum()

    def leave_out(name: str, reason: str) -> None:
        labelled.unused[name] = reason
        del signals[name]

    seen: dict[bytes, str] = {}
    for name, column in list(signals.items()):
        if not (rows := labelled.having([name])).any():
            leave_out(name, "no graded answer has it")
        elif not is_vector(column):
            values = scalars(column)
            if np.ptp(values[rows]) == 0:
                leave_out(name, "it is always the same")
            elif (first := seen.setdefault(values.tobytes(), name)) != name:
                leave_out(name, f"it equals {first}")
    while (
        not keep_sparse and len(signals) > 1 and labelled.having(list(signals)).sum() < MIN_COMPLETE * graded
    ):
        count, sparsest = min((labelled.having([name]).sum(), name) for name in signals)
        leave_out(sparsest, f"only {count:,} of {graded:,} graded answers have it; --signal would keep it")
    if not signals:
        reasons = "".join(f"{name}: {reason}. " for name, reason in labelled.unused.items())
        raise InputError(
            f"There is no signal to fit on. {reasons}Add signals with `calib score --estimator NAME`, "
            "or name columns of your own with --signal."
        )
