"""`calib sts`: fit a drafter's temperatures on Ray Tune, and judge them on records that the fit never saw."""

import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np

from calib.errors import InputError
from calib.report.page import prepare_drawing
from calib.storage import Location
from calib.sts.bias import fit_biases
from calib.sts.calibration import BIAS_FILE, TEMPERATURE_FILE, Calibration
from calib.sts.comparison import FOLDS, Judged, compare, compare_folds, judge
from calib.sts.fit import Fit, Grid, score_trial
from calib.sts.judgement import MIN_RECORDS
from calib.sts.record_files import find_files, group_sets, read_files
from calib.sts.records import Records
from calib.sts.replay import DEFAULT_RATES, StepRates
from calib.sts.report.fit import fit_section, replay_section, verdict_section
from rayjobs.runs.folder import Outcome, open_folder, planned
from rayjobs.runtime import connect
from rayjobs.settings.sts import StsSettings

# A trial's worker takes about as long to start as to score this many records at every point.
RECORDS_FOR_A_WORKER = 500_000


def run(settings: StsSettings) -> Outcome:
    files = find_files(settings.records)
    records, held_out = _read(files, group_sets(find_files(settings.held_out)))
    rates = StepRates.read(settings.steps_table) if settings.steps_table else DEFAULT_RATES
    unfitted = Fit(Grid(settings.grid_min, settings.grid_max, settings.grid_size), settings.bins)
    slices = unfitted.grid.slices(settings.workers or max(2, len(records) // RECORDS_FOR_A_WORKER))
    if settings.dry_run:
        plan = {"trials": len(slices) * records.block_size, "resources": {"CPU": len(slices)}}
        return planned(
            settings, samples=len(records), held_out={k: len(v) for k, v in held_out.items()}, **plan
        )

    digests = {
        "records_digest": records.digest(),
        "held_out_digests": [each.digest() for each in held_out.values()],
    }

    def judge_held_out(calibration: Calibration) -> dict[str, Judged]:
        return {
            name: judge(unseen, calibration.confidence(unseen.logits), settings.bins, rates)
            for name, unseen in held_out.items()
        }

    with open_folder(settings, digests | {"step_rates": vars(rates)}) as folder:
        # Starting trials and stopping Ray leave cores idle. No thread runs while Ray forks its processes.
        with ThreadPoolExecutor(2) as meanwhile:
            with connect():
                bias = meanwhile.submit(fit_biases, records)
                of_raw = meanwhile.submit(judge_held_out, Calibration.identity(records.block_size))
                of_bias = meanwhile.submit(lambda: judge_held_out(bias.result()))
                fit = _fit_on_tune(records, unfitted, slices, folder / "tune", settings.workers)
                of_sts = meanwhile.submit(judge_held_out, fit.calibration)
                meanwhile.submit(prepare_drawing)
            _write_curves(fit, folder / "tune/curves")
            (folder / TEMPERATURE_FILE).write_json(fit.as_file(records, [str(file) for file in files]))
            (folder / BIAS_FILE).write_json(bias.result().as_bias_file())

        judged = {"raw": of_raw.result(), "sts": of_sts.result(), "bias": of_bias.result()}
        comparisons = {
            name: compare(len(unseen), {method: sets[name] for method, sets in judged.items()})
            for name, unseen in held_out.items()
        } or {"held-out folds": compare_folds(records, fit, rates)}
        judged_on = "held-out records" if held_out else f"{FOLDS}-fold cross-validation"
        summary = {
            "temperatures": fit.temperatures,
            "num_records": len(records),
            "judged_on": judged_on,
            "groups": [{"name": name, **each.summary()} for name, each in comparisons.items()],
        }
        return folder.finish(
            summary,
            verdict_section(comparisons, judged_on),
            fit_section(fit, bias.result(), records),
            replay_section(comparisons, settings.steps_table),
        )


def _read(
    fitted_files: list[Location], held_out: dict[str, list[Location]]
) -> tuple[Records, dict[str, Records]]:
    with ThreadPoolExecutor(2) as pool:
        fitted, *sets = pool.map(_read_enough, [fitted_files, *held_out.values()])
    for files, records in zip(held_out.values(), sets, strict=True):
        if set(files) & set(fitted_files) or np.array_equal(records.logits, fitted.logits):
            raise InputError(
                f"--held-out {files[0]} is also fitted on. Name other records, or leave out --held-out to "
                "cross-validate."
            )
        if records.block_size > fitted.block_size:
            raise InputError(
                f"--held-out {files[0]} has blocks of {records.block_size} tokens, and those to fit on have "
                f"{fitted.block_size}. Record both with one drafter and block size."
            )
    return fitted, dict(zip(held_out, sets, strict=True))


def _read_enough(files: list[Location]) -> Records:
    if len(records := read_files(files)) < MIN_RECORDS:
        source = f"{files[0]}{', with the other files,' * (len(files) > 1)}"
        raise InputError(
            f"{source} holds {len(records)} records, and judging a fit takes at least {MIN_RECORDS}. "
            "Record more prompts: a few thousand records suit a fit."
        )
    return records


def _fit_on_tune(
    records: Records, unfitted: Fit, slices: list[np.ndarray], where: Location, workers: int | None
) -> Fit:
    from rayjobs.trials.driver import Config, Results, run_trials

    def settle(results: Results) -> Fit:
        scores = np.array([ece for _, metrics in results for ece in metrics["curve"]])
        return replace(unfitted, curves=list(scores.reshape(-1, unfitted.grid.points.size)))

    def next_round(results: Results) -> list[Config]:
        settled = settle(results).temperatures
        if len(settled) == records.block_size:
            return []
        return [
            {"position": len(settled) + 1, "settled": settled, "candidates": each.tolist()} for each in slices
        ]

    shared, total = (records, unfitted.bins), len(slices) * records.block_size
    return settle(run_trials(where, score_trial, shared, next_round, total=total, workers=workers))


def _write_curves(fit: Fit, where: Location) -> None:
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
