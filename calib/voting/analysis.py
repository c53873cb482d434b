"""A whole vote, as the job and the Python face both run it."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import pyarrow as pa

from calib.report.blocks import Section
from calib.storage import plain
from calib.voting.answers import answer_traces, votes_table
from calib.voting.cheapest import cheapest_rule
from calib.voting.comparison import compare, recommend
from calib.voting.findings import Findings
from calib.voting.options import VoteOptions
from calib.voting.reading import read_polls
from calib.voting.report.section import vote_section
from calib.voting.report.wording import notes
from calib.voting.sample_set import SampleSet
from calib.voting.studies import profiles


class Analysis(NamedTuple):
    answers: pa.Table  # the recommended method's, as a trace for each question
    votes: pa.Table  # every method's
    summary: dict[str, Any]
    sections: list[Section]


def vote_on(inputs: Sequence[Any], options: VoteOptions, **reading: Any) -> Analysis:
    """`inputs` are paths or tables in memory, and `reading` holds further options of `iter_traces`."""
    input_notes: list[str] = []
    grouping = {name: getattr(options, name) for name in ("window", "exact_answers", "grader")}
    sample_sets = read_polls(inputs, options.positions, notes=input_notes, **grouping, **reading)
    return analyse(sample_sets, options, input_notes)


def analyse(
    sample_sets: Sequence[SampleSet], options: VoteOptions, input_notes: Sequence[str] = ()
) -> Analysis:
    """`input_notes` are the readers' remarks on the input."""
    cheapest = None if options.max_loss is None else cheapest_rule(sample_sets, options, options.max_loss)
    findings = [Findings(sample_set, options) for sample_set in sample_sets]
    by_system: dict[str, list[Findings]] = {}
    for one in findings:
        if "cdg" in one.votes and one.sample_set.labelled.any():
            by_system.setdefault(one.sample_set.system, []).append(one)
    recommended = recommend(findings, options)
    summary = plain(
        {
            "exact_answers": options.exact_answers,
            "window": options.window,
            "input_notes": list(input_notes),
            "recommended": recommended,
            "cheapest": cheapest,
            "groups": [one.summary(compare([one])) for one in findings],
            "overall": {"name": "all", **compare(findings)} if len(findings) > 1 else None,
            "profiles": {
                system: profiles([(one.sample_set, one.cdg) for one in own])
                for system, own in by_system.items()
            },
        }
    )
    summary["notes"] = notes(summary)
    return Analysis(
        pa.concat_tables(answer_traces(one.sample_set, one.votes, recommended["method"]) for one in findings),
        pa.concat_tables(votes_table(one.sample_set, one.votes) for one in findings),
        summary,
        [vote_section(summary)],
    )
