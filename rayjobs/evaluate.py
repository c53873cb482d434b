"""`calib evaluate`: how far confidences can be trusted. It runs on the driver alone."""

from calib.assessment import Assessment
from calib.errors import RiskExceeded
from calib.policy.model import load_policy
from rayjobs.cli.console import say
from rayjobs.runs.folder import Outcome, open_folder, planned
from rayjobs.settings.evaluate import EvaluateSettings


def run(settings: EvaluateSettings) -> Outcome:
    notes: list[str] = []
    assessment = Assessment(
        settings.inputs,
        policy=load_policy(settings.policy) if settings.policy else None,
        notes=notes,
        **settings.model_dump(include={"group_by", "baseline", "confidence"}),
        **settings.reading(),
    )
    say(*notes)
    if settings.dry_run:
        rows = {group.name: group.rows.num_rows for group in assessment.groups}
        comparisons = [[before.name, after.name] for before, after in assessment.pairs]
        return planned(settings, rows=rows, comparisons=comparisons, input_notes=notes)
    with open_folder(settings) as folder:
        summary, sections = assessment.measure(
            **settings.model_dump(include={"bins", "risk", "delta", "seed"})
        )
        thresholds = {group["name"]: group["threshold"] for group in summary["groups"] if group["n"]}
        (folder / "thresholds.json").write_json(thresholds)
        outcome = folder.finish({**summary, "input_notes": notes}, *sections)
    if settings.policy and summary["policy"]["broken"]:
        raise RiskExceeded(
            f"The policy in {settings.policy} accepts more wrong answers than it promised. Fit it again."
        )
    return outcome
