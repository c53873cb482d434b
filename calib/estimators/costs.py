"""What each signal costs for one answer, beyond writing it, in the form that `calib fit` reads."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping

import pyarrow as pa
import pyarrow.compute as pc

from calib.estimators.protocol import OF_SAMPLES, OF_TOKENS, Evidence
from calib.estimators.registry import ESTIMATORS, find_estimator
from calib.traces.schema import SIGNAL_PREFIX

# The piece of work that gives each kind of evidence.
PIECES = {
    **dict.fromkeys([*OF_TOKENS, Evidence.STATES], "answer"),
    **dict.fromkeys(OF_SAMPLES, "samples"),
    Evidence.STATED: "verbal",
    Evidence.VERDICT: "p_true",
}
SPENT_TOKENS = "spent_tokens"
SPENT_TYPE = pa.struct(dict.fromkeys(sorted(set(PIECES.values())), pa.int64()))

SignalCosts = dict[str, dict[str, dict[str, float]]]


def mean_tokens(tables: Iterable[pa.Table]) -> dict[str, float]:
    """For each piece of work, over the rows that it was done for."""
    sums: Counter[str] = Counter()
    counts: Counter[str] = Counter()
    for table in (table for table in tables if SPENT_TOKENS in table.column_names):
        for piece in SPENT_TYPE.names:
            spent = pc.struct_field(table[SPENT_TOKENS], piece).drop_null()
            sums[piece] += pc.sum(spent, min_count=0).as_py()
            counts[piece] += len(spent)
    return {piece: sums[piece] / count for piece, count in counts.items() if count}


def signal_costs(
    names: Iterable[str], tokens: Mapping[str, float], samples: int, given: Collection[Evidence] = ()
) -> SignalCosts:
    """Tokens that are `given` are free. Samples that are given were paid for, and will be again."""
    return {
        SIGNAL_PREFIX + name: {
            piece: {"tokens": tokens.get(piece, 0), "passes": samples if piece == "samples" else 1}
            for piece in (
                PIECES[need]
                for need in find_estimator(name).needs
                if need not in OF_TOKENS.intersection(given)
            )
        }
        for name in names
    }


def nominal_costs(columns: Collection[str]) -> SignalCosts:
    """For a table that no run describes: the passes that our signals take by default."""
    return signal_costs((name for name in ESTIMATORS if SIGNAL_PREFIX + name in columns), {}, samples=10)
