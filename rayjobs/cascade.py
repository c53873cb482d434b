"""`cascade`: the least confident questions go to a stronger model, which sees only the question."""

from calib.verbal.prompts import same_query
from rayjobs.runs.folder import Outcome
from rayjobs.settings.cascade import CascadeSettings
from rayjobs.stages.redo import redo


def run(settings: CascadeSettings) -> Outcome:
    return redo(settings, "Cascade", same_query)
