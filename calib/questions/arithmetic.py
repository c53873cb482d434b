"""The built-in question set. Its kinds run from easy to impossible for a small model."""

import random
import zlib
from collections.abc import Callable

import pyarrow as pa

SIZES = {"train": 2000, "test": 500}
TEST_SHARE = 5  # one problem in five

Problem = tuple[int, str, int]
OPERATIONS: dict[str, Callable[[int, int], int]] = {
    "+": int.__add__,
    "-": int.__sub__,
    "*": int.__mul__,
}
# How often a kind is drawn, its operation, and the range of each operand.
KINDS = [
    (3, "+", (2, 999), (0, 0)),  # SmolLM2-135M nearly always gets these
    (2, "*", (2, 999), (1, 1)),
    (3, "+", (1, 15), (1, 15)),  # often
    (1, "*", (2, 12), (2, 12)),
    (2, "+", (10, 49), (2, 49)),  # sometimes
    (1, "-", (20, 99), (2, 19)),
    (2, "+", (100, 999), (100, 999)),  # hardly ever
    (2, "*", (12, 99), (12, 99)),
]


def arithmetic(split: str, seed: int) -> pa.Table:
    """A problem's split depends on the problem alone, so train and test are disjoint under any two seeds."""
    draw = random.Random(f"{split} {seed}")
    weights = [kind[0] for kind in KINDS]
    problems: dict[Problem, None] = {}
    while len(problems) < SIZES[split]:
        _, sign, first, second = draw.choices(KINDS, weights)[0]
        problem = draw.randint(*first), sign, draw.randint(*second)
        if _split_of(problem) == split:
            problems[problem] = None
    return pa.table(
        {
            "question": [f"What is {a} {sign} {b}?" for a, sign, b in problems],
            "gold": [str(OPERATIONS[sign](a, b)) for a, sign, b in problems],
        }
    )


def _split_of(problem: Problem) -> str:
    """3 + 4 and 4 + 3 fall on the same side."""
    a, sign, b = problem
    return "train" if zlib.crc32(f"{min(a, b)}{sign}{max(a, b)}".encode()) % TEST_SHARE else "test"
