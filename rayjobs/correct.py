"""`correct`: a model is shown its least confident answers, and revises them."""

from calib.verbal.prompts import revision_query
from rayjobs.runs.folder import Outcome
from rayjobs.settings.correct import CorrectSettings
from rayjobs.stages.redo import redo


def run(settings: CorrectSettings) -> Outcome:
    return redo(settings, "Self-correction", revision_query, required=["response"])
