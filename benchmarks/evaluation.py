"""`calib evaluate` from the command line, and its bootstrap against the loop that people write."""

import json
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import csv, parquet

from benchmarks.measure import Figure, command, seconds
from calib.metrics.calibration import ece
from calib.metrics.intervals import RESAMPLES, draw, metric_intervals

CHUNK_ROWS = 50_000


def answers(start: int, rows: int) -> pa.Table:
    """Two scorers of the same answers. Every question and confidence is distinct, the costliest case."""
    random = np.random.default_rng(start)
    chance = random.beta(0.8, 0.6, rows // 2)
    numbers = range(start, start + rows // 2)
    return pa.table(
        {
            "model": ["an-organisation/a-model-8b-instruct"] * rows,
            "question": [f"Which plan does the customer of support ticket {n} pay for?" for n in numbers] * 2,
            "answer": [f"The customer pays for plan {n % 97}." for n in numbers] * 2,
            "correct": np.tile(random.random(chance.size) < chance, 2),
            "scorer": ["base"] * chance.size + ["tuned"] * chance.size,
            "confidence": np.concatenate([np.sqrt(chance * random.random(chance.size)), chance]),
        }
    )


def write(path: Path, rows: int) -> Path:
    chunks = (answers(start, min(CHUNK_ROWS, rows)) for start in range(0, rows, CHUNK_ROWS))
    if path.suffix == ".jsonl":
        with path.open("w") as file:
            file.writelines(json.dumps(row) + "\n" for chunk in chunks for row in chunk.to_pylist())
    else:
        writer = csv.CSVWriter if path.suffix == ".csv" else parquet.ParquetWriter
        with writer(path, answers(0, 2).schema) as file:
            for chunk in chunks:
                file.write_table(chunk)
    return path


def evaluate(path: Path) -> tuple[float, float]:
    """Seconds and peak megabytes of the whole command, report included."""
    elapsed, gigabytes = command("evaluate", path, "--out", f"{path}.out")
    return elapsed, 1000 * gigabytes


def bootstrap(rows: int) -> Figure:
    from sklearn.metrics import brier_score_loss, roc_auc_score

    table = answers(0, 2 * rows).slice(rows)
    p, y = table["confidence"].to_numpy(), table["correct"].to_numpy()

    def ours() -> None:
        draw.cache_clear()
        metric_intervals(p, y)

    def plain() -> None:
        random = np.random.default_rng(0)
        picks = (random.integers(rows, size=rows) for _ in range(RESAMPLES))
        draws = [
            (y[i].mean(), ece(p[i], y[i]), roc_auc_score(y[i], p[i]), brier_score_loss(y[i], p[i]))
            for i in picks
        ]
        np.percentile(draws, [2.5, 97.5], axis=0)

    name = f"Intervals of {rows:,} answers, against a scikit-learn loop"
    return Figure(name, seconds(ours, 3), "s", seconds(plain), lower_is_better=True)


def run() -> list[Figure]:
    with tempfile.TemporaryDirectory() as folder:
        small = write(Path(folder, "small.csv"), 2000)
        fastest = min(evaluate(small)[0] for _ in range(3))
        figures = [Figure("evaluate, 2,000 rows of CSV", fastest, "s", target="under 3 s")]
        for kind in ("parquet", "csv", "jsonl"):
            elapsed, memory = evaluate(write(Path(folder, f"large.{kind}"), 1_000_000))
            name = f"evaluate, a million rows of {kind}"
            figures.append(Figure(name, elapsed, "s", target="under 15 s"))
            figures.append(Figure(f"{name}: peak memory", memory, "MB", target="under 1,000 MB"))
    return [*figures, bootstrap(20_000)]
