"""The graders by name, and what each needs. Settings read this, so it imports nothing heavy."""

from typing import NamedTuple

from calib.errors import InputError


class GraderEntry(NamedTuple):
    target: str  # `module:Class`, a `calib.grading.protocol.Method`
    needs_model: bool = False


GRADERS = {
    "math": GraderEntry("calib.grading.methods.math:Math"),
    "short": GraderEntry("calib.grading.methods.short:Short"),
    "yesno": GraderEntry("calib.grading.methods.yesno:YesNo"),
    "choice": GraderEntry("calib.grading.methods.choice:Choice"),
    "json": GraderEntry("calib.grading.methods.json:Json"),
    "exact": GraderEntry("calib.grading.methods.exact:Exact"),
    "judge": GraderEntry("calib.grading.methods.judge:Judge", needs_model=True),
}
_FUNCTION = GraderEntry("calib.grading.methods.function:Function")


def find_grader(name: str) -> GraderEntry:
    if name in GRADERS:
        return GRADERS[name]
    if names_function(name):
        return _FUNCTION
    raise InputError(
        f"Unknown grader {name!r}. Choose from: {', '.join(GRADERS)}, or your own package.module:function."
    )


def names_function(name: str) -> bool:
    module, _, function = name.partition(":")
    return all(part.isidentifier() for part in (*module.split("."), function))
