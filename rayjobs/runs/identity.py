"""A run's identity: all that decides its results. A folder takes more work only under the same one.

It has three parts: the settings, what their names stand for (`resolved`: a model's files, a prompt's
text), and the input, whose rows are compared one by one in `rayjobs.stages.stored`.
"""

import json
from collections.abc import Iterator, Mapping
from typing import Any

from calib.storage import plain
from rayjobs.settings.base import JobSettings

# What held in a folder that does not record it: at first, no model was left to think.
UNRECORDED = {"thinks": False, "thinking_tokens": None}


def changes(stored: Mapping[str, Any], settings: JobSettings, resolved: Mapping[str, Any]) -> list[str]:
    """How this run differs from the one whose config.json is `stored`, in a user's words."""
    # A setting that the folder's release did not have was at its default.
    before = plain(settings.defaults()) | stored["settings"]
    differing = [
        (name, before[name], value)
        for name, value in settings.identity().items()
        if before.get(name, value) != value
    ]
    differing += _differing(stored["resolved"], resolved)
    return [f"{name} was {_short(was)} and is now {_short(now)}" for name, was, now in differing]


def _differing(was: Mapping[str, Any], now: Mapping[str, Any], within: str = "") -> Iterator[tuple]:
    """Anything else that only one side records cannot be compared: a later release records more."""
    for name, value in now.items():
        if isinstance(value, dict) and isinstance(was.get(name), dict):
            yield from _differing(was[name], value, f"{within}{name}: ")
        elif (before := was.get(name, UNRECORDED.get(name, value))) != value:
            yield within + name, before, value


def _short(value: Any) -> str:
    text = json.dumps(value, ensure_ascii=False)
    return text if len(text) <= 80 else text[:77] + "..."
