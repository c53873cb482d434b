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
    (3, "+", (1, 999), (1, 2)),
    (3, "+", (1, 40), (1, 20)),
    (2, "-", (20, 999), (1, 2)),
    (2, "+", (1000, 9999), (1000, 9999)),
    (2, "*", (12, 999), (12, 99)),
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
