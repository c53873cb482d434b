"""`calib.vote`."""

from dataclasses import fields
from typing import Any

from calib.api.results import Result
from calib.api.tables import listed, reading, same_kind
from calib.voting.analysis import vote_on
from calib.voting.options import VoteOptions


def vote(table: Any, *, report: bool = False, **options: Any) -> Any:
    """A row for each question, with the answer that its samples vote for and the share that agree.

    The keywords are the flags of `calib vote`. With `report`, a `Result` whose table that is.
    """
    own = {field.name: options.pop(field.name) for field in fields(VoteOptions) if field.name in options}
    answers, _, summary, sections = vote_on(listed(table), VoteOptions(**own), **reading(**options))
    answers = same_kind(table, answers)
    return Result(answers, summary, sections) if report else answers
