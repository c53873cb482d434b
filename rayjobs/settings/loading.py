"""Defaults, then a YAML file, then flags; and what is wrong with them, in a user's words."""

from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from typing import Any

import yaml
from pydantic import ValidationError

from calib.errors import InputError
from calib.storage import Location
from rayjobs.settings import settings_class
from rayjobs.settings.base import POSITIONAL, JobSettings


class _Loader(yaml.SafeLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> Any:
        """Refuse a repeated key, of which YAML would silently keep the last."""
        names = [key.value for key, _ in node.value if isinstance(key, yaml.ScalarNode)]
        if repeated := sorted({name for name in names if names.count(name) > 1}):
            raise yaml.MarkedYAMLError(problem=f"{repeated[0]} is given twice", problem_mark=node.start_mark)
        return super().construct_mapping(node, deep)


def parse_yaml(text: str, source: str) -> Any:
    try:
        return yaml.load(text, _Loader)
    except yaml.YAMLError as error:
        raise InputError(f"{source} is not valid YAML: {error}") from None
    except RecursionError:
        raise InputError(f"{source} is nested too deeply to be settings.") from None


def read_yaml(source: str) -> dict[str, Any]:
    content = parse_yaml(Location.of(source).read_text(), source) or {}
    if not isinstance(content, dict):
        raise InputError(f"{source} must hold `name: value` lines.")
    return content


def build_settings(job: str, *layers: Mapping[str, Any]) -> JobSettings:
    """Later layers win. Names may be spelt as flags are, with hyphens."""
    values: dict[str, Any] = {}
    for layer in layers:
        for spelling, value in layer.items():
            name = str(spelling).replace("-", "_")
            both_maps = isinstance(value, dict) and isinstance(values.get(name), dict)
            values[name] = values[name] | value if both_maps else value
    model = settings_class(job)
    try:
        return model.model_validate(values)
    except ValidationError as error:
        raise InputError("\n".join(_explain(problem, model) for problem in error.errors())) from None


def suggestion(name: str, known: Iterable[str]) -> str:
    choices = sorted(known)
    close = get_close_matches(name, choices, n=1)
    return f"Did you mean {close[0]}?" if close else f"Choose from: {', '.join(choices)}."


def _explain(problem: Any, model: type[JobSettings]) -> str:
    message = problem["msg"].removeprefix("Value error, ")
    if not problem["loc"]:
        return message
    name = str(problem["loc"][0])
    if name not in model.model_fields:
        return f"Unknown setting {name}. {suggestion(name, model.model_fields)}"
    field = model.model_fields[name]
    shown = name.upper() if POSITIONAL in field.metadata else "--" + name.replace("_", "-")
    if problem["type"] == "missing" and len(problem["loc"]) == 1:
        return f"{shown} is required: {field.description}"
    # Our own checks word their message themselves, since the value may be a secret.
    given = "" if problem["type"] == "value_error" else f", not {problem['input']!r}."
    return f"{shown}: {message}{given}"
