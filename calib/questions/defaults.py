"""The grader that suits a set of questions when the user names none."""

import re
from collections.abc import Callable

import pyarrow as pa

from calib.questions.choices import read_choices

SAMPLE_ROWS = 2000
SENTENCE_WORDS = 8

_MATHEMATICAL = re.compile(r"\\[a-zA-Z]|^(?=.*\d)(?:[^a-zA-Z]|(?<![a-zA-Z])[a-zA-Z](?![a-zA-Z])|sqrt|pi)+$")
_DATE = re.compile(r"\d+([/.-])\d+\1\d+")


def choose_grader(table: pa.Table, judge: bool = True) -> str:
    """For a table of questions or of traces. Without `judge`, the choice needs no model."""
    step = max(1, table.num_rows // SAMPLE_ROWS)
    sample = table.select([name for name in ("question", "gold") if name in table.column_names])
    rows = sample.take(pa.array(range(0, table.num_rows, step), pa.int64())).to_pylist()
    golds = [row["gold"][0].strip() for row in rows if row.get("gold") and row["gold"][0]]

    def share(test: Callable[[str], object]) -> float:
        return sum(bool(test(gold)) for gold in golds) / len(golds)

    if not golds:
        return "choice" if rows and all(read_choices(row.get("question") or "") for row in rows) else "short"
    if share(lambda gold: gold.lower().rstrip(".") in ("yes", "no", "true", "false")) == 1:
        return "yesno"
    if share(lambda gold: re.fullmatch(r"\(?[A-Za-z][).]?", gold)) == 1:
        return "choice"
    if share(lambda gold: _MATHEMATICAL.search(gold) and not _DATE.fullmatch(gold)) >= 0.8:
        return "math"
    sentences = (
        "incorrect" in table.column_names or share(lambda gold: len(gold.split()) > SENTENCE_WORDS) > 0.5
    )
    return "judge" if judge and sentences else "short"
