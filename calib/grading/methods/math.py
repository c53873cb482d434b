"""`math`: numbers and formulas."""

import re

import pyarrow as pa
import pyarrow.compute as pc

from calib.errors import InputError
from calib.grading.checker import shared_checker
from calib.grading.equivalence import equivalent
from calib.grading.extraction import last_box
from calib.grading.markers import _last_box, marked_answers
from calib.grading.protocol import GraderOptions, Method, Verdict
from calib.grading.values import concluding_value, is_value, stated_value
from calib.traces.cells import MISSING


class Math(Method):
    def __init__(self, options: GraderOptions) -> None:
        self._checker = shared_checker(options.timeout)

    def extract(self, text: str, truncated: bool, question: str) -> str | None:
        boxed = _last_box(text)[0]
        stated = next(marked_answers(text, truncated), None)
        if boxed and not (stated and stated != boxed and is_value(stated)):
            return boxed
        if stated and (answer := last_box(stated) or stated_value(stated, question)):
            return answer
        return None if truncated else concluding_value(text, question)

    def has_gold(self, golds: tuple[str, ...]) -> bool:
        """Tables hold `NaN` or `n/a` in place of a number. "None" can be a problem's answer."""
        return any(gold.lower() not in MISSING or gold.lower() == "none" for gold in golds)

    def compare(self, answer: str, golds: tuple[str, ...], question: str) -> Verdict:
        verdict: Verdict = False
        for gold in golds:
            found = equivalent(last_box(gold) or gold, last_box(answer) or answer, self._checker)
            if found is True:
                return True
            verdict = verdict or found
        return verdict

    def check_gold(self, table: pa.Table, source: str) -> None:
        golds = pc.unique(pc.list_flatten(table["gold"])).drop_null().to_pylist()
        _check_separators(golds, source)
        _check_brackets(golds, source)

    def close(self) -> None:
        self._checker.close()


def _check_separators(golds: list[str], source: str) -> None:
    """In a sheet with decimal commas, `1.250` may be 1250."""
    grouped = [gold for gold in golds if re.fullmatch(r"-?[1-9]\d{0,2}(\.\d{3})+(,\d+)?", gold)]
    comma = next((gold for gold in golds if re.fullmatch(r"-?\d+,\d\d?", gold)), None)
    if grouped and comma and len(grouped) == sum("." in gold or "\\" in gold for gold in golds):
        raise InputError(
            f"{source}: beside the gold answer {comma!r}, the point in {grouped[0]!r} may separate "
            "thousands. Save the numbers without thousands separators, or all with decimal points."
        )


def _check_brackets(golds: list[str], source: str) -> None:
    """A spreadsheet's accounting format shows -4 as `(4)`. Among formulas, `(1,250)` is a pair."""
    amount = (
        r"\d+(,\d{3})*(\.\d+)?" if not any(re.search(r"[\\\[]|\(.*, ", gold) for gold in golds) else r"[\d.]+"
    )
    for gold in golds:
        if re.fullmatch(rf"[$€£]? ?\([$€£]?{amount}%?\)", gold.strip()):
            raise InputError(
                f"{source}: the gold answer {gold!r} may be a negative number, as spreadsheets show them. "
                "Write it with a minus sign, or without the brackets."
            )
