"""Finding the verbal prompt under which a run's answers were given."""

from collections.abc import Sequence

from calib.errors import InputError
from calib.storage import Location
from calib.traces.parts import find_parts
from calib.verbal.prompts import Prompt, parse_prompt


def answering_prompt(inputs: Sequence[str]) -> Prompt | None:
    """None if no input is a run that recorded one."""
    runs = {str(part.origin) for part in find_parts(inputs) if part.of_run}
    prompts = _recorded(sorted(runs), set())
    if len(prompts) > 1:
        raise InputError(
            "The inputs were answered under different prompts. Redo each apart, or choose one with --prompt."
        )
    return next(iter(prompts), None)


def _recorded(runs: Sequence[str], seen: set[Location]) -> set[Prompt]:
    """The prompts of these runs, or, for one that only scored or graded, of the runs that it read."""
    prompts = set()
    for file in (Location.of(run) / "config.json" for run in runs):
        if file not in seen and file.exists():
            seen.add(file)
            config = file.read_json()
            if "instructions" in (text := config.get("resolved", {}).get("prompt_text", {})):
                prompts.add(parse_prompt(text, str(file)))
            else:
                prompts |= _recorded(config.get("settings", {}).get("inputs", ()), seen)
    return prompts
