"""`exact`: the same text, character for character."""

from collections.abc import Sequence

from calib.grading.markers import Marked, marked_answers
from calib.grading.protocol import Case, Method, Verdict


class Exact(Method):
    def extract(self, text: str, truncated: bool, question: str) -> str | None:
        """A marked answer keeps its spelling."""
        return next(marked_answers(text, truncated), Marked("" if truncated else text)).text or None

    def decide(self, cases: Sequence[Case]) -> list[Verdict]:
        """The whole reply counts too, since a gold answer may itself hold a mark such as `Answer:`."""
        return [
            any(gold.strip() in ((case.answer or "").strip(), case.said) for gold in case.golds)
            for case in cases
        ]
