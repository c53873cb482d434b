"""Voting at the paper's size, 30 questions x 512 traces x about 8,000 tokens, and what stopping saves."""

import os
import pickle
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa

from benchmarks import voting_baseline as published
from benchmarks.measure import Figure, command, sample_data, seconds
from calib.errors import JobError
from calib.storage import Location
from calib.traces.schema import write_parquet
from calib.voting.analysis import analyse
from calib.voting.cells import grid
from calib.voting.options import VoteOptions
from calib.voting.reading import read_polls
from calib.voting.rules import Cdg, methods_for, vote
from calib.voting.studies import doubling_budgets, scaling
from calib.voting.sweep import Sweep
from rayjobs.settings.sweep import SweepSettings

QUESTIONS, TRACES, TOKENS, REPEATS = 30, 512, 8000, 5
BUDGETS = doubling_budgets(TRACES)
PAPER = SweepSettings(inputs=["unused"])
AXES = PAPER.alphas, PAPER.betas, PAPER.positions
LARGE_GRID = ("--alphas", "0.1..1/0.1", "--betas", "1..100", "--positions", "5..50/5")
SCALED = "baseline: one question, scaled by tokens"


def run() -> list[Figure]:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        tokens = write_traces(folder / "synthetic")
        return [*speed(folder, tokens), *ten_times(folder), *stopping()]


def speed(folder: Path, tokens: int) -> list[Figure]:
    source = folder / "synthetic"
    loading, studying, pickle_bytes = (tokens * cost for cost in published_costs(folder))
    library = seconds(lambda: study_and_sweep(source))
    vote_time, vote_peak = command("vote", source, "--out", folder / "vote")
    sweep_time, sweep_peak = command("sweep", source, "--out", folder / "sweep")
    large_time, large_peak = command("sweep", source, *LARGE_GRID, "--out", folder / "large")
    stored = sum(file.stat().st_size for file in source.rglob("*.parquet"))
    both = vote_time + sweep_time
    return [
        Figure(
            f"Read, scaling study and sweep in Python ({SCALED})",
            library,
            "s",
            loading + studying,
            True,
            ">= 30x",
        ),
        Figure(f"calib vote + calib sweep ({SCALED})", both, "s", 2 * loading + studying, True, ">= 8x"),
        Figure("calib vote", vote_time, "s"),
        Figure("calib sweep, 40 cells", sweep_time, "s"),
        Figure("Time of 10,000 cells over that of 40", large_time / sweep_time, "x", target="<= 3"),
        Figure("Largest process", max(vote_peak, sweep_peak, large_peak), "GB", target="<= 2"),
        Figure("Stored confidences", stored / tokens, "bytes a token", pickle_bytes / tokens, True, "<= 4"),
    ]


def ten_times(folder: Path) -> list[Figure]:
    """The same files under ten data set names, which is large enough for Ray Data to read."""
    copies = [folder / f"copy{number}" for number in range(10)]
    for copy in copies:
        (copy / "traces").mkdir(parents=True)
        for piece in (folder / "synthetic" / "traces").iterdir():
            os.link(piece, copy / "traces" / piece.name)
    runs = {job: command(job, *copies, "--out", folder / f"{job}10") for job in ("vote", "sweep")}
    return [
        *(Figure(f"calib {job}, ten times the traces", wall, "s") for job, (wall, _) in runs.items()),
        Figure(
            "Largest process, ten times the traces",
            max(peak for _, peak in runs.values()),
            "GB",
            target="<= 2",
        ),
    ]


def stopping() -> list[Figure]:
    sample_sets = read_polls([str(sample_data() / "voting" / "aime2024_answers.parquet")])
    summary = analyse(sample_sets, VoteOptions(budget=64, max_loss=0.5)).summary
    rules, cheapest = summary["overall"]["stopping"], summary["cheapest"]
    figures = []
    for name, ours, full, target in (
        ("Adaptive stopping", rules["adaptive"], rules["majority"], ">= 3.5x"),
        ("--max-loss 0.5, held out,", cheapest["held_out"], cheapest["settings"][0], ">= 5x"),
    ):
        title = f"{name} replayed on AIME 2024, 11 models, budget 64"
        figures += [
            Figure(title, ours["tokens"], "tokens a question", full["tokens"], True, target),
            Figure("Its latency", ours["latency"], "tokens", full["latency"], True),
            Figure("Its loss to majority", -100 * ours["minus_majority"][0], "points", target="<= 0.5"),
        ]
    return figures


def study_and_sweep(source: Path) -> None:
    (sample_set,) = read_polls([str(source)], PAPER.positions)
    scaling(sample_set, Cdg(), BUDGETS, REPEATS, seed=0)
    sweep, cells = Sweep([sample_set]), grid(*AXES)
    sweep.models[0].judge(cells, [sums.counts(cells) for sums in sweep.sums], Cdg())


def published_costs(folder: Path) -> tuple[float, float, float]:
    """For each token: seconds to load, seconds for the study and the sweep, and bytes."""
    table = question_traces(0)
    pairs = zip(table["answer"].to_pylist(), table["token_confidence"].to_numpy(), strict=True)
    record = {"all_traces": [{"extracted_answer": a, "confs": list(c.astype(np.float64))} for a, c in pairs]}
    (file := folder / "qid0.pkl").write_bytes(pickle.dumps(record))
    del record
    start = time.perf_counter()
    traces = published.load(file)
    loaded = time.perf_counter()
    winners = published.scaling_study(traces, BUDGETS, REPEATS)[-1]
    cell_winners = published.sweep(traces, *AXES)
    costs = np.array([loaded - start, time.perf_counter() - loaded, file.stat().st_size])

    (sample_set,) = read_polls([str(folder / "synthetic" / "traces" / "part-0.parquet")], PAPER.positions)
    methods = [method for method in methods_for(sample_set) if method != "length_weighted"]  # not theirs
    votes = [vote(sample_set, method) for method in methods]
    votes += [vote(sample_set, "cdg", Cdg(*cell)) for cell in grid(*AXES)]
    if [sample_set.answers[one.winner[0]] for one in votes] != [
        *map(winners.get, methods),
        *cell_winners,
    ]:
        raise JobError("The baseline and calib disagree on a winner.")
    return tuple(costs / table["num_tokens"].to_numpy().sum())


def write_traces(run_folder: Path) -> int:
    tokens = 0
    for question in range(QUESTIONS):
        table = question_traces(question)
        write_parquet(table, Location.of(run_folder / "traces" / f"part-{question}.parquet"))
        tokens += int(table["num_tokens"].to_numpy().sum())
    return tokens


def question_traces(question: int) -> pa.Table:
    """Unrounded noise, which compresses worst, on a slope that tends to rise in right traces."""
    rng = np.random.default_rng(question)
    lengths = np.maximum(20, rng.gamma(6, TOKENS / 6, TRACES)).astype(np.int32)
    right = rng.random(TRACES) < rng.beta(1, 2)
    slopes = rng.normal(0.2 * right, 0.6)
    levels = np.concatenate(
        [np.linspace(0, slope, n, dtype=np.float32) for slope, n in zip(slopes, lengths, strict=True)]
    )
    values = 9 + levels + 3 * rng.standard_exponential(levels.size, np.float32)
    return pa.table(
        {
            "model": ["synthetic"] * TRACES,
            "question_id": [str(question)] * TRACES,
            "sample": np.arange(TRACES),
            "gold": [["0"]] * TRACES,
            "answer": np.where(right, 0, rng.zipf(1.6, TRACES) % 999 + 1).astype(str),
            "num_tokens": lengths,
            "token_confidence": pa.ListArray.from_arrays(
                np.append(0, lengths.cumsum()).astype(np.int32), values
            ),
        }
    )
