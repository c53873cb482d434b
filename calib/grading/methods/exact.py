"""`exact`: the same text, character for character."""

from calib.grading.markers import marked_answers
from calib.grading.protocol import Method


class Exact(Method):
    def extract(self, text: str, truncated: bool, question: str) -> str | None:
        """A marked answer keeps its spelling."""
        return next(marked_answers(text, truncated), None if truncated else text) or None

    def compare(self, answer: str, golds: tuple[str, ...], question: str) -> bool:
        return answer.strip() in map(str.strip, golds)
