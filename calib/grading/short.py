"""Does a short answer, perhaps inside a sentence, say what a gold answer says?"""

from collections.abc import Sequence

from calib.grading.words import words


def matches_short(answer: str, golds: Sequence[str], question: str = "") -> bool:
    said = f" {' '.join(words(answer))} "
    wanted = ([word for word in words(gold) if word not in ("a", "an", "the")] for gold in golds)
    return answer.strip() in golds or any(gold and f" {' '.join(gold)} " in said for gold in wanted)
