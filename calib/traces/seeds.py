"""Files that hold the same questions, one for each seed, as samples of one data set."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from calib.traces.options import Options, note
from calib.traces.parts import Part

SEED = re.compile(
    r"[-_. ]?(?<![a-z])(?:rs|seed|run|sample|trial|rep|repeat|epoch|attempt|rollout|draw)"
    r"[-_= ]?\d+(?![a-z\d])",
    re.IGNORECASE,
)
GENERIC_NAMES = ("", "output")
SHARED = 0.8  # of the questions at the start of a file

Questions = Callable[[Part], set[object] | None]


def pool_seeds(parts: Sequence[Part], questions: Questions, options: Options) -> list[Part]:
    """`questions` tells those at the start of a file that has one answer for each, and else None.

    The files' names decide. For a job that needs samples, the questions alone are enough.
    """
    files = [part for part in parts if part.origin == part.location and part.data is None]
    named: dict[tuple[str, str], list[Part]] = defaultdict(list)
    for part in files:
        named[SEED.sub("", str(part.location.parent)), SEED.sub("", part.dataset)].append(part)
    groups = [(group, name) for (_, name), group in named.items() if _differ_in_seed(group)]
    rest = [part for group in named.values() if not _differ_in_seed(group) for part in group]
    if options.get("as_samples") and len(rest) > 1:
        groups += [(group, "") for group in _same_questions(rest, questions)]
    pooled: dict[Part, Part] = {}
    for group, name in groups:
        first, name = group[0].location, name.strip("-_. ")
        name = SEED.sub("", first.parent.name) or "seeds" if name in GENERIC_NAMES else name
        note(options, f"{name}: Read {len(group)} files as samples of one data set, from {first.name} on.")
        pooled |= {part: replace(part, origin=first, dataset=name, pooled=True) for part in group}
    return [pooled.get(part, part) for part in parts]


def _differ_in_seed(parts: Sequence[Part]) -> bool:
    return len({tuple(SEED.findall(str(part.location))) for part in parts}) > 1


def _same_questions(parts: Sequence[Part], questions: Questions) -> Iterator[list[Part]]:
    groups: list[tuple[set[object], list[Part]]] = []
    for part in parts:
        if found := questions(part):
            for known, group in groups:
                if len(known & found) >= SHARED * min(len(known), len(found)):
                    group.append(part)
                    break
            else:
                groups.append((found, [part]))
    return (group for _, group in groups if len(group) > 1)
