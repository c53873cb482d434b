"""Options live in the question's text, so a trace alone is enough to grade it again."""

import re
from collections.abc import Callable, Mapping, Sequence
from string import ascii_uppercase

from calib.errors import InputError

LETTERS = ascii_uppercase

_LABEL = re.compile(r"(?:^[ \t]*\(?([A-Za-z])[.):]|\s\(?([A-Z])\))\s+", re.MULTILINE)


def with_choices(question: str, choices: Sequence[str]) -> str:
    lines = (f"{letter}. {' '.join(text.split())}" for letter, text in zip(LETTERS, choices, strict=False))
    return "\n".join([question, *lines])


def read_choices(question: str) -> dict[str, str]:
    """The options of a question by letter; empty if it lists none."""
    run: list[re.Match[str]] = []
    for label in _LABEL.finditer(question):
        position = LETTERS.index((label[1] or label[2]).upper())
        if position == 0:
            run = [label]
        elif position == len(run):
            run.append(label)
    if len(run) < 2:
        return {}
    ends = [label.start() for label in run[1:]] + [len(question)]
    return {
        letter: question[label.end() : end].strip().partition("\n")[0]
        for letter, label, end in zip(LETTERS, run, ends, strict=False)
    }


def gold_letters(
    golds: Sequence[list[str]], options: Sequence[Mapping[str, str]], integers: bool, source: str
) -> list[list[str]]:
    """Gold answers as letters, under the first reading that fits every row of the file.

    A file may give an option's label, its text, or its position counted from 0 or from 1.
    """
    names: dict[str, Callable[[Mapping[str, str]], Sequence[object]]] = {
        "label": list,
        "text": lambda row: list(row.values()),
        "from 0": lambda row: range(len(row)),
        "from 1": lambda row: range(1, len(row) + 1),
    }
    furthest = 0
    for reading in ("from 0", "text", "from 1") if integers else names:
        letters: list[list[str]] = []
        for gold, row in zip(golds, options, strict=True):
            known = dict(zip(map(_key, names[reading](row)), LETTERS, strict=False))
            if not known.keys() >= set(map(_key, gold)):
                break
            letters.append([known[_key(answer)] for answer in gold])
        else:
            if reading == "from 0" and not any("A" in row for row in letters):
                raise InputError(
                    f"{source}: no gold answer is 0, so their positions may count from 0 or from 1. "
                    "Give the right option's letter."
                )
            return letters
        furthest = max(furthest, len(letters))
    raise InputError(
        f"{source}, row {furthest + 1}: the gold answer {golds[furthest][0]!r:.60} names none of its "
        f"{len(options[furthest])} options. Give a list of options, and in every row the right one's letter."
    )


def _key(name: object) -> str:
    return str(name).strip("(). ").casefold()
