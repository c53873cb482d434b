"""`vote`: each question's answer under every rule, the paper's studies, and replayed stopping rules."""

from contextlib import nullcontext

from calib.storage import plain
from calib.traces.schema import write_parquet
from calib.voting.analysis import Plan, analyse
from calib.voting.report.section import vote_section
from calib.voting.rules import Cdg
from calib.voting.studies import ABLATED_POSITIONS
from calib.voting.weights import Weights, read_sweep
from rayjobs.runs.folder import Outcome, open_folder, planned
from rayjobs.runtime import connect
from rayjobs.settings.vote import VoteSettings
from rayjobs.stages.sample_sets import PollSource


def run(settings: VoteSettings) -> Outcome:
    weights = Weights(
        given=settings.model_dump(include=set(Cdg._fields), exclude_none=True),
        swept=read_sweep(settings.sweep) if settings.sweep else [],
        preset=settings.preset,
    )
    source = PollSource(settings)
    if settings.dry_run:
        return planned(settings, **source.plan)
    with connect() if source.is_large else nullcontext():
        polls = source.read(sorted({*ABLATED_POSITIONS, *weights.positions}))
    with open_folder(settings) as folder:
        plan = Plan(settings.budget, settings.repeats, settings.seed, settings.consensus, settings.warm_up)
        results, votes = analyse(polls, weights, plan)
        write_parquet(votes, folder / "votes.parquet")
        summary = plain({"exact_answers": settings.exact_answers, **results})
        return folder.finish(summary, vote_section(summary))
