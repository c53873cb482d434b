"""`cascade`: the least confident questions go to a stronger model, which sees only the question."""

from rayjobs.folder import Outcome
from rayjobs.redo import redo
from rayjobs.settings.cascade import CascadeSettings


def run(settings: CascadeSettings) -> Outcome:
    return redo(settings, "Cascade", lambda question, response: question)
