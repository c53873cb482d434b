"""`calib fit`: signals made into one probability, with a threshold. It runs on the driver alone."""

from calib.policy.fitting import fit_policy, split_questions
from calib.policy.labelled import read_labelled
from calib.policy.report.fit import fit_section
from calib.storage import plain
from rayjobs.cli.console import say
from rayjobs.runs.folder import Outcome, open_folder, planned
from rayjobs.settings.fit import FitSettings


def run(settings: FitSettings) -> Outcome:
    notes: list[str] = []
    labelled = read_labelled(settings.inputs, settings.signal, notes=notes, **settings.reading())
    say(*notes)
    options = settings.model_dump(include={"risk", "delta", "holdout", "seed"})
    held_out = split_questions(labelled, **options)
    if settings.dry_run:
        return planned(
            settings,
            rows=held_out.size,
            signals=list(labelled.signals),
            unused_signals=labelled.unused,
            held_out_questions=labelled.count_questions(held_out),
            input_notes=notes,
        )
    with open_folder(settings) as folder:
        policy, summary = fit_policy(labelled, **options)
        policy.save(folder.location)
        return folder.finish({**summary, "input_notes": notes}, fit_section(plain(summary)))
