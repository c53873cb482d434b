"""`package.module:function`: the user's own grader."""

import ast
import hashlib
import importlib.util
import inspect
import logging
import os
import site
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from calib.errors import InputError
from calib.grading.protocol import Case, GraderOptions, Method, Verdict
from calib.grading.registry import names_function
from calib.grading.reply import final_text
from calib.traces.schema import Status

PARAMETERS = ("answer", "gold", "golds", "response", "question", "messages", "context")

log = logging.getLogger(__name__)


class Function(Method):
    """The function is given those of `PARAMETERS` that it names. One that names `gold` sees each in turn."""

    def __init__(self, options: GraderOptions) -> None:
        self.name = options.name
        self._function = _load(options.name)
        self._parameters = _parameters(self._function, options.name)
        self._reported: set[type] = set()

    def decide(self, cases: Sequence[Case]) -> list[Verdict]:
        return [self._verdict(case) for case in cases]

    def _verdict(self, case: Case) -> Verdict:
        known = case._asdict() | {"golds": list(case.golds), "response": _reply(case)}
        golds = case.golds if "gold" in self._parameters else case.golds[:1]
        try:
            return any(self._call(known | {"gold": gold}) for gold in golds)
        except (Exception, SystemExit) as error:
            if type(error) not in self._reported:
                self._reported.add(type(error))
                log.warning("The grader %s failed on the answer %.60r: %r", self.name, case.answer, error)
            return Status.GRADER_ERROR

    def _call(self, known: dict[str, Any]) -> bool:
        verdict = self._function(**{name: known[name] for name in self._parameters})
        if not isinstance(verdict, int | float | np.bool_ | np.number) or verdict not in (0, 1):
            raise TypeError(f"it returned {verdict!r:.60}, not True or False")
        return bool(verdict)


def function_identity(name: str) -> dict[str, str]:
    """A digest of each source file behind a grader. Empty for a grader of the registry."""
    if not names_function(name):
        return {}
    return {module: hashlib.sha256(file.read_bytes()).hexdigest() for module, file in _sources(name).items()}


def function_paths(name: str) -> list[Path]:
    """The modules and packages that another machine needs for a grader, other than installed ones."""
    if not names_function(name):
        return []
    tops = {module.partition(".")[0]: _top(module, file) for module, file in _sources(name).items()}
    return sorted(path for path in tops.values() if not _is_installed(path))


def _reply(case: Case) -> str | None:
    return case.answer if case.response is None else final_text(case.response, case.question or "")


def _load(name: str) -> Callable[..., Any]:
    module, _, attribute = name.partition(":")
    if os.getcwd() not in sys.path:  # as `python -m` does, and a console script does not
        sys.path.append(os.getcwd())
    try:
        function = getattr(importlib.import_module(module), attribute)
    except (Exception, SystemExit) as error:
        raise InputError(
            f"The grader {name} cannot be loaded: {type(error).__name__}: {error}. "
            "Its module must be installed, in the current folder or on PYTHONPATH."
        ) from error
    if not callable(function) or inspect.iscoroutinefunction(function):
        raise InputError(f"The grader {name} must be a plain function that returns True or False.")
    return function


def _parameters(function: Callable[..., Any], name: str) -> list[str]:
    advice = f"Name its parameters from: {', '.join(PARAMETERS)}."
    try:
        signature = inspect.signature(function)
        takes_all = any(given.kind is given.VAR_KEYWORD for given in signature.parameters.values())
        wanted = [known for known in PARAMETERS if takes_all or known in signature.parameters]
        signature.bind(**dict.fromkeys(wanted))
    except (TypeError, ValueError) as error:
        raise InputError(f"The grader {name} cannot be called: {error}. {advice}") from error
    if not {"answer", "response"} & set(wanted):
        raise InputError(f"The grader {name} takes neither answer nor response. {advice}")
    return wanted


def _sources(name: str) -> dict[str, Path]:
    """The function's module and, unless that is installed, the modules beside it that it imports."""
    _load(name)
    module = name.partition(":")[0]
    if not (path := getattr(sys.modules[module], "__file__", None)):  # built in, or a notebook's
        return {}
    if _is_installed(Path(path)):
        return {module: Path(path)}
    root, files, waiting = _top(module, Path(path)).parent, {}, [module]
    while waiting:
        module = waiting.pop()
        stem = root.joinpath(*module.split("."))
        found = [file for file in (stem / "__init__.py", stem.with_suffix(".py")) if file.is_file()]
        if found and module not in files and module.partition(".")[0] not in ("calib", "rayjobs"):
            files[module] = found[0]
            waiting += filter(None, [module.rpartition(".")[0], *_imports(module, found[0])])
    return dict(sorted(files.items()))


def _imports(module: str, file: Path) -> Iterator[str]:
    package = module if file.stem == "__init__" else module.rpartition(".")[0]
    for node in ast.walk(ast.parse(file.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and (package or not node.level):
            source = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            yield from (source, *(f"{source}.{alias.name}" for alias in node.names))


def _top(module: str, file: Path) -> Path:
    """The file itself, or the folder of its outermost package."""
    return [file, *file.parents][module.count(".") + (file.stem == "__init__")]


def _is_installed(path: Path) -> bool:
    return any(map(path.is_relative_to, [*site.getsitepackages(), site.getusersitepackages()]))
