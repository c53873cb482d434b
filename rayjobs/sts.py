"""`calib sts`: fit a drafter's temperatures on Ray Tune, and judge them on records that the fit never saw."""

import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from calib.storage import Location
from calib.sts.calibration import BIAS_FILE, TEMPERATURE_FILE
from calib.sts.comparison import Study
from calib.sts.fit import Grid, NextRound, Scored, SliceScorer, TemperatureFit, fit_temperatures, score_trial
from calib.sts.record_files import find_files
from calib.sts.record_sets import read_sets
from calib.sts.report.fit import fit_section, verdict_section
from calib.sts.report.simulation import simulation_section
from calib.sts.step_costs import DEFAULT_COSTS, read_step_costs
from rayjobs.runs.folder import Outcome, RunFolder, open_folder, planned
from rayjobs.runtime import connect
from rayjobs.settings.sts import StsSettings

# A trial's worker takes about as long to start as to score this many records at every point.
RECORDS_PER_WORKER = 500_000


def run(settings: StsSettings) -> Outcome:
    files = find_files(settings.records)
    records, held_out = read_sets(files, find_files(settings.held_out))
    costs = read_step_costs(settings.steps_table) if settings.steps_table else DEFAULT_COSTS
    grid = Grid(settings.grid_min, settings.grid_max, settings.grid_size)
    slices = len(grid.slices(settings.workers or max(2, len(records) // RECORDS_PER_WORKER)))
    trials = slices * records.block_size
    if settings.dry_run:
        sizes = {name: len(each) for name, each in held_out.items()}
        return planned(
            settings, samples=len(records), held_out=sizes, trials=trials, resources={"CPU": slices}
        )

    resolved = {
        "records_digest": records.digest(),
        "held_out_digests": [each.digest() for each in held_out.values()],
        "step_rates": vars(costs),
    }
    study = Study(records, held_out, grid, settings.bins, costs)
    # Starting trials and stopping Ray leave cores idle. No thread runs while Ray forks its processes.
    with open_folder(settings, resolved) as folder, ThreadPoolExecutor(3) as meanwhile:
        on_tune = partial(_run_on_tune, folder / "tune", trials, settings.workers)
        search = partial(fit_temperatures, records, grid, settings.bins, slices=slices, run_rounds=on_tune)
        with connect():
            fit = study.start(search, meanwhile)
            outcome = meanwhile.submit(_finish, folder, study, fit, files, settings.steps_table)
        return outcome.result()


def _run_on_tune(
    where: Location, total: int, workers: int | None, scorer: SliceScorer, next_round: NextRound
) -> Scored:
    from rayjobs.trials.driver import real_cores, run_trials

    # One core is the driver's, which judges the other methods meanwhile.
    workers = workers or max(1, min(len(scorer.records) // RECORDS_PER_WORKER, real_cores() - 1))
    return run_trials(where, score_trial, scorer, next_round, total=total, workers=workers)


def _finish(
    folder: RunFolder, study: Study, fit: TemperatureFit, files: list[Location], steps_table: str | None
) -> Outcome:
    bias, comparisons = study.calibration("bias"), study.comparisons()
    (folder / TEMPERATURE_FILE).write_json(fit.as_file(study.records, [str(file) for file in files]))
    (folder / BIAS_FILE).write_json(bias.as_bias_file())
    _write_curves(fit, folder / "tune/curves")
    summary = {
        "temperatures": fit.temperatures,
        "num_records": len(study.records),
        "judged_on": study.judged_on,
        "groups": [{"name": name, **each.summary()} for name, each in comparisons.items()],
    }
    return folder.finish(
        summary,
        verdict_section(comparisons, study.judged_on),
        fit_section(fit, bias, study.records),
        simulation_section(comparisons, steps_table),
    )


def _write_curves(fit: TemperatureFit, where: Location) -> None:
    from tensorboardX import SummaryWriter

    with tempfile.TemporaryDirectory() as scratch:
        with SummaryWriter(scratch) as writer:
            for position, curve in enumerate(fit.curves, 1):
                for temperature, ece in zip(fit.grid.points, curve, strict=True):
                    # TensorBoard's horizontal axis takes whole numbers.
                    writer.add_scalar(
                        f"ece_by_temperature_x10000/position_{position}", ece, round(temperature * 1e4)
                    )
        where.delete()
        Location.of(scratch).copy_to(where)
