"""`calib report`: draw a run's page again, or put several runs on one."""

from calib.report.comparison import compared_groups, comparison_sections, load_runs
from calib.report.page import write_report
from calib.storage import Location
from rayjobs.cli.console import say, show
from rayjobs.runs.folder import Outcome, open_folder, planned
from rayjobs.runs.tracking import log_run
from rayjobs.settings.report import ReportSettings


def run(settings: ReportSettings) -> Outcome:
    runs = load_runs(settings.runs)
    if len(runs) == 1 and settings.out is None:
        settings = settings.model_copy(update={"out": settings.runs[0]})
    if settings.dry_run:
        return planned(settings, runs={stored.name: stored.job for stored in runs})
    location = Location.of(settings.folder)
    if [Location.of(folder) for folder in settings.runs] != [location]:
        with open_folder(settings) as folder:
            return folder.finish({"groups": compared_groups(runs)}, *comparison_sections(runs))
    (stored,) = runs
    page = write_report(location, stored.title, stored.sections, stored.config)
    if settings.wandb:
        log_run(settings, stored.summary, stored.sections)
    show(stored.sections[0])
    say(f"Report: {page}")
    return Outcome(location, stored.summary, stored.sections)
