"""Reading and fitting a million records of 7, against the approach of DeepSpec's pull request 63."""

import json
import tempfile
from pathlib import Path

import numpy as np
import torch

from benchmarks.measure import Figure, command, seconds
from calib.metrics.recalibration import sigmoid
from calib.storage import Location
from calib.sts.calibration import CLAMP
from calib.sts.fit import BINS, Grid, fit_temperatures
from calib.sts.record_files import read_records, write_records
from calib.sts.records import Records

RECORDS = 1_000_000


def overconfident_records(count: int, seed: int) -> Records:
    random = np.random.default_rng(seed)
    true = random.normal(1.5, 1.5, (7, count))
    accepted = np.cumprod(random.random(true.shape) < sigmoid(true), axis=0).sum(axis=0)
    # One record in fifty ends early, at an accepted end token.
    lengths = np.where((random.random(count) < 0.02) & (accepted > 0), accepted, 7)
    return Records((1.5 * true).round(5) * (np.arange(7)[:, None] < lengths), lengths, accepted)


def published_fit(path: Path) -> list[float]:
    """Records parsed a line at a time into torch, then one float64 pass for each grid point."""
    with path.open() as file:
        rows = [json.loads(line) for line in file]
    lengths = torch.tensor([len(row["logits"]) for row in rows])
    block = int(lengths.max())
    logits, labels = (
        torch.tensor([row[key] + [0] * (block - len(row[key])) for row in rows], dtype=torch.float64)
        for key in ("logits", "labels")
    )
    grid, earlier, temperatures = Grid().points.tolist(), torch.ones(len(rows), dtype=torch.float64), []
    for position in range(block):
        reach = lengths > position
        z, y, before = logits[reach, position], labels[reach, position], earlier[reach]
        errors = []
        for temperature in grid:
            chance = (before * torch.sigmoid(z / temperature)).clamp(CLAMP, 1 - CLAMP)
            index = (chance * BINS).long().clamp(max=BINS - 1)
            errors.append(float(torch.bincount(index, chance - y, BINS).abs().sum()))
        temperatures.append(grid[int(np.argmin(errors))])
        earlier = earlier * torch.sigmoid(logits[:, position] / temperatures[-1])
    return temperatures


def run() -> list[Figure]:
    with tempfile.TemporaryDirectory() as scratch:
        fit, held_out, out = (Path(scratch, name) for name in ("fit.jsonl", "held_out.jsonl", "run"))
        for seed, path in enumerate((fit, held_out)):
            write_records(overconfident_records(RECORDS, seed), Location.of(path))
        found: list[list[float]] = []
        published = seconds(lambda: found.append(published_fit(fit)))
        library = seconds(lambda: found.append(fit_temperatures(read_records([str(fit)])).temperatures), 2)
        job, _ = command("sts", fit, "--held-out", held_out, "--out", out)
        found.append(json.loads((out / "calibration.json").read_text())["temperatures"])
    if any(temperatures != found[0] for temperatures in found):
        raise AssertionError(f"The fits disagree: {found}")
    return [
        Figure(
            "Read and fit a million records of 7, as library calls", library, "s", published, True, ">= 7x"
        ),
        Figure("The whole `calib sts`, with a million more held out", job, "s", published, True, ">= 1.5x"),
    ]
