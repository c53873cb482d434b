"""The report of `sts`: whether calibration helped, the fit itself, and a simulation of what it buys."""

from collections.abc import Mapping
from operator import itemgetter

import numpy as np

from calib.report.blocks import Cell, Chart, Note, Section, Series, Table, format_interval
from calib.sts.calibration import BIAS_FILE, TEMPERATURE_FILE, Calibration
from calib.sts.comparison import Comparison
from calib.sts.fit import Fit
from calib.sts.records import Records
from calib.sts.replay import SAMPLE, Replay
from calib.sts.report.speculation import position_table, reliability_chart

FEW_RECORDS = 200
METHODS = {"raw": "raw", "sts": "STS", "bias": "scale and bias"}
VERBS = {"helped": "helped", "hurt": "hurt", "no clear change": "made no clear change"}


def verdict_section(comparisons: Mapping[str, Comparison], judged_on: str) -> Section:
    rows: list[list[Cell]] = []
    blocks: list[Chart | Table | Note] = []
    for index, (name, comparison) in enumerate(comparisons.items(), 1):
        for method, score in comparison.scores.items():
            change = comparison.changes.get(method)
            judged = [format_interval(change.ece_mean, "+"), change.verdict] if change else [None, None]
            means = format_interval(score.ece_mean), score.brier_mean.value, score.auroc_mean
            rows.append([name, METHODS[method], *means, *judged])
        scores = {METHODS[method]: score for method, score in comparison.scores.items()}
        by_position = [
            Series(label, [*range(1, len(score.positions) + 1)], [each.ece for each in score.positions])
            for label, score in scores.items()
        ]
        blocks += [
            Chart(f"ece_by_position_{index}", f"ECE by position: {name}", "Position", "ECE", by_position),
            reliability_chart(
                f"survival_reliability_{index}",
                f"Reliability over all positions: {name}",
                {label: score.positions for label, score in scores.items()},
            ),
            position_table(f"positions_{index}", f"Each position: {name}", scores, folded=True),
        ]
    table = Table(
        "held_out",
        f"Judged on {judged_on}",
        ["Records", "Method", "ECE", "Brier", "AUROC", "Change in ECE", "Verdict"],
        rows,
        "Means over positions, weighted by their counts, with 95% bootstrap intervals. A method helped if "
        "its ECE is clearly lower than raw and its Brier score is not clearly higher.",
        export=True,
        headline=True,
    )
    return Section("Did calibration help?", _finding(comparisons), [table, *blocks])


def fit_section(fit: Fit, bias: Calibration, records: Records) -> Section:
    points, temperatures = fit.grid.points, fit.temperatures
    curves = [
        Series(f"position {k}", points.tolist(), curve.tolist()) for k, curve in enumerate(fit.curves, 1)
    ]
    columns = (temperatures, [curve.min() for curve in fit.curves], bias.scales, bias.biases)
    rows: list[list[Cell]] = [[k, *map(float, row)] for k, row in enumerate(zip(*columns, strict=True), 1)]
    span = f"{min(temperatures):.2f} to {max(temperatures):.2f}"
    finding = f"On {len(records):,} records, temperatures run from {span}."
    if at_edge := [str(k) for k, value in enumerate(temperatures, 1) if value in (points[0], points[-1])]:
        finding += (
            f" At position {', '.join(at_edge)} the best is the grid's edge: the grid is too narrow, or no "
            "temperature can mend that position."
        )
    if thin := [str(k + 1) for k in range(records.block_size) if records.tried(k).sum() < FEW_RECORDS]:
        finding += (
            f" Fewer than {FEW_RECORDS} records got as far as position {', '.join(thin)} with every token "
            "accepted, so the fit there is rough: record more prompts."
        )
    caption = "Each curve has the temperatures of the positions before it already settled."
    return Section(
        "The fit",
        finding,
        [
            Table(
                "fit", "Fitted values", ["Position", "Temperature", "ECE as fitted", "Scale", "Bias"], rows
            ),
            Chart(
                "ece_by_temperature",
                "ECE against temperature",
                "Temperature",
                "ECE",
                curves,
                caption,
                log_x=True,
            ),
        ],
    )


def replay_section(comparisons: Mapping[str, Comparison], steps_table: str | None) -> Section:
    rates = (
        f"the steps a second in {steps_table}"
        if steps_table
        else "an assumed step time of 10 ms, and 0.05 ms more for each token (give yours with --steps-table)"
    )
    blocks: list[Chart | Table | Note] = [
        Note(
            f"No model was run. Up to {SAMPLE:,} recorded blocks of each set are cut by each method's "
            "confidence, and their labels say what would have been accepted. The scheduler uses "
            f"{rates}. Drafting time is left out, and a real cut would also move the next block's start."
        )
    ]
    for index, (name, comparison) in enumerate(comparisons.items(), 1):
        blocks += _replay_blocks(index, name, comparison)
    finding = " ".join(_replay_finding(name, comparison.replays) for name, comparison in comparisons.items())
    return Section("What calibration buys (simulated)", finding, blocks)


def _replay_finding(name: str, replays: Mapping[str, Replay]) -> str:
    def speed_change(method: str) -> str:
        ours, raw = (replays[each].scheduler.values() for each in (method, "raw"))
        changes = [a.tokens_per_second / b.tokens_per_second - 1 for a, b in zip(ours, raw, strict=True)]
        return f"{min(changes):+.1%} to {max(changes):+.1%} with {METHODS[method]}"

    uncut = {METHODS[method]: replay.thresholds[0] for method, replay in replays.items()}
    predicted = ", ".join(f"{label} {gain.predicted_length:.2f}" for label, gain in uncut.items())
    return (
        f"On {name}, an uncut round gains {uncut['raw'].real_length:.2f} tokens (predicted: {predicted}). "
        f"Depending on the load, the simulated scheduler's speed changes by {speed_change('sts')}, and by "
        f"{speed_change('bias')}."
    )


def _replay_blocks(index: int, name: str, comparison: Comparison) -> list[Chart | Table]:
    lengths, rates = [], []
    cuts: list[list[Cell]] = []
    scheduled: list[list[Cell]] = []
    for method, replay in comparison.replays.items():
        label, gains = METHODS[method], replay.thresholds.values()
        real = [gain.real_length for gain in gains]
        lengths.append(Series(label, [gain.predicted_length for gain in gains], real))
        rates.append(Series(label, list(replay.thresholds), [gain.gained_per_verified for gain in gains]))
        cuts += [[f"{bar:g}", label, *vars(gain).values()] for bar, gain in replay.thresholds.items()]
        scheduled += [[size, label, *vars(gain).values()] for size, gain in replay.scheduler.items()]
    scheduled = [[*row[:-2], *np.rint(np.array(row[-2:], float)).astype(int).tolist()] for row in scheduled]
    longest = max(float(max(series.x)) for series in lengths)
    lengths.append(Series("as predicted", [1.0, longest], [1.0, longest], "reference"))
    columns = ["Method", "Draft tokens", "Predicted length", "Real length", "Gained per verified"]
    return [
        Chart(
            f"replay_length_{index}",
            f"Accepted length, simulated: {name}",
            "Predicted tokens a round",
            "Real tokens a round",
            lengths,
            "One point for each threshold from 0.9 (left) to 0 (right).",
        ),
        Chart(
            f"replay_rate_{index}",
            f"Gain from verifying, simulated: {name}",
            "Confidence threshold",
            "Tokens gained per token verified",
            rates,
        ),
        Table(
            f"scheduler_{index}",
            f"The scheduler, simulated: {name}",
            ["Requests", *columns, "Tokens a second", "Uncut"],
            sorted(scheduled, key=itemgetter(0)),
        ),
        Table(
            f"thresholds_{index}",
            f"Thresholds, simulated: {name}",
            ["Threshold", *columns],
            sorted(cuts, key=itemgetter(0)),
            folded=True,
        ),
    ]


def _finding(comparisons: Mapping[str, Comparison]) -> str:
    sentences = []
    for name, comparison in comparisons.items():
        ece = {method: score.ece_mean.value for method, score in comparison.scores.items()}
        verb = {method: VERBS[change.verdict] for method, change in comparison.changes.items()}
        sentences.append(
            f"On {name}, STS {verb['sts']} (ECE {ece['raw']:.3f} to {ece['sts']:.3f}), and a scale and bias "
            f"{verb['bias']} ({ece['bias']:.3f})."
        )

    def is_useful(method: str) -> bool:
        verdicts = {comparison.changes[method].verdict for comparison in comparisons.values()}
        return "helped" in verdicts and "hurt" not in verdicts

    if is_useful("sts"):
        sentences.append(
            f"Give this run's {TEMPERATURE_FILE} to DeepSpec's `--confidence-calibration-path` or SGLang's "
            "`--speculative-dspark-confidence-sts-path`."
        )
    else:
        sentences.append(f"These records give no reason to load {TEMPERATURE_FILE}.")
    if is_useful("bias"):
        sentences.append(f"`calib speculate` takes {BIAS_FILE}; DeepSpec and SGLang have no bias term.")
    return " ".join(sentences)
