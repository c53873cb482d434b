"""`correct`: a model is shown its least confident answers, and revises them."""

from calib.verbal.prompts import revision_request
from rayjobs.folder import Outcome
from rayjobs.redo import redo
from rayjobs.settings.correct import CorrectSettings


def run(settings: CorrectSettings) -> Outcome:
    return redo(settings, "Self-correction", revision_request, required=["response"])
