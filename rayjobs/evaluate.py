"""`calib evaluate`: how far confidences can be trusted. It runs on the driver alone."""

from calib.metrics.evaluation import check_and_pair, evaluate
from calib.metrics.groups import COLUMNS, split_groups
from calib.metrics.report.section import evaluation_section
from calib.traces.readers import iter_traces
from rayjobs.runs.folder import Outcome, open_folder, planned
from rayjobs.settings.evaluate import EvaluateSettings


def run(settings: EvaluateSettings) -> Outcome:
    batches = iter_traces(
        settings.inputs,
        required=["confidence", "correct", *settings.group_by],
        columns=COLUMNS,
        rename=settings.column,
        confidence_scale=settings.confidence_scale,
        apart=["scorer", *settings.group_by],
    )
    groups, mistakes = split_groups(batches, settings.group_by)
    pairs = check_and_pair(groups, settings.baseline)
    if settings.dry_run:
        rows = {group.name: group.rows.num_rows for group in groups}
        return planned(
            settings, rows=rows, comparisons=[[before.name, after.name] for before, after in pairs]
        )
    with open_folder(settings) as folder:
        summary = evaluate(
            groups, **settings.model_dump(include={"baseline", "bins", "risk", "delta", "seed"})
        )
        thresholds = {group["name"]: group["threshold"] for group in summary["groups"] if group["n"]}
        (folder / "thresholds.json").write_json(thresholds)
        return folder.finish(summary, evaluation_section(summary, mistakes))
