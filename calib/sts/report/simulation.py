"""The report's simulation: what each confidence buys a scheduler, and how much there was to win."""

from collections.abc import Mapping
from operator import itemgetter

from calib.report.blocks import Cell, Chart, Note, Section, Series, Table
from calib.sts.comparison import Comparison
from calib.sts.methods import LABELS
from calib.sts.replay import SAMPLE, Simulation

GAIN_COLUMNS = ["Method", "Draft tokens", "Predicted length", "Real length", "Gained per verified"]


def simulation_section(comparisons: Mapping[str, Comparison], steps_table: str | None) -> Section:
    costs = (
        f"the step costs in {steps_table}, and past their end a time that grows with the tokens"
        if steps_table
        else "an assumed step time of 10 ms, and 0.05 ms more for each token (give yours with --steps-table)"
    )
    blocks: list[Chart | Table | Note] = [
        Note(
            f"No model was run. Up to {SAMPLE:,} recorded blocks of each set are cut by each method's "
            "confidence, and their labels say what would have been accepted. The scheduler uses "
            f"{costs}. Drafting time is not added, and a real cut would also move the next block's start."
        )
    ]
    sentences = []
    for index, (name, comparison) in enumerate(comparisons.items(), 1):
        replays = comparison.replays
        blocks += [_speed_table(index, name, replays), *_charts(index, name, replays)]
        blocks += _detail_tables(index, name, replays)
        sentences += [_finding(name, comparison), *filter(None, [comparison.note])]
    return Section("What calibration buys (simulated)", " ".join(sentences), blocks)


def _gains(replays: Mapping[str, Simulation]) -> dict[str, list[float]]:
    """Each method's change in speed against raw confidences, at each load."""
    raw = replays["raw"].scheduler
    return {
        method: [
            each.tokens_per_second / raw[load].tokens_per_second - 1
            for load, each in replay.scheduler.items()
        ]
        for method, replay in replays.items()
        if method != "raw"
    }


def _finding(name: str, comparison: Comparison) -> str:
    uncut = {LABELS[method]: comparison.replays[method].thresholds[0] for method in comparison.scores}
    predicted = ", ".join(f"{label} {gain.predicted_length:.2f}" for label, gain in uncut.items())
    spans = {
        method: f"{min(each):+.1%} to {max(each):+.1%}" for method, each in _gains(comparison.replays).items()
    }
    most = spans.pop("perfect")
    changes = ", ".join(f"{span} ({LABELS[method]})" for method, span in spans.items())
    return (
        f"On {name}, an uncut round gains {uncut['raw'].real_length:.2f} tokens (predicted: {predicted}). "
        f"Against raw confidences, and depending on the load, the simulated scheduler's speed changes by "
        f"{changes}. Perfect confidences would give {most}: that is all there was to win."
    )


def _speed_table(index: int, name: str, replays: Mapping[str, Simulation]) -> Table:
    gains = _gains(replays)
    rows: list[list[Cell]] = [
        [
            load,
            round(raw.uncut_tokens_per_second),
            round(raw.tokens_per_second),
            *(f"{gain:+.1%}" for gain in row),
        ]
        for (load, raw), *row in zip(replays["raw"].scheduler.items(), *gains.values(), strict=True)
    ]
    return Table(
        f"speed_{index}",
        f"How much there was to win, simulated: {name}",
        ["Requests", "Uncut", "raw", *(LABELS[method] for method in gains)],
        rows,
        "Tokens a second without a scheduler and with raw confidences, then each change against raw. The "
        "engines' estimate needs no confidence head. Perfect confidences know each outcome.",
        export=True,
    )


def _charts(index: int, name: str, replays: Mapping[str, Simulation]) -> list[Chart]:
    lengths, rates = [], []
    for method, replay in replays.items():
        label, gains = LABELS[method], replay.thresholds.values()
        real = [gain.real_length for gain in gains]
        lengths.append(Series(label, [gain.predicted_length for gain in gains], real))
        rates.append(Series(label, list(replay.thresholds), [gain.gained_per_verified for gain in gains]))
    longest = max(float(max(series.x)) for series in lengths)
    lengths.append(Series("as predicted", [1.0, longest], [1.0, longest], "reference"))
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
    ]


def _detail_tables(index: int, name: str, replays: Mapping[str, Simulation]) -> list[Table]:
    cuts: list[list[Cell]] = []
    scheduled: list[list[Cell]] = []
    for method, replay in replays.items():
        cuts += [
            [f"{bar:g}", LABELS[method], *vars(gain).values()] for bar, gain in replay.thresholds.items()
        ]
        for load, gain in replay.scheduler.items():
            *means, speed, uncut = vars(gain).values()
            scheduled.append([load, LABELS[method], *means, round(speed), round(uncut)])
    return [
        Table(
            f"scheduler_{index}",
            f"The scheduler, simulated: {name}",
            ["Requests", *GAIN_COLUMNS, "Tokens a second", "Uncut"],
            sorted(scheduled, key=itemgetter(0)),
            folded=True,
        ),
        Table(
            f"thresholds_{index}",
            f"Thresholds, simulated: {name}",
            ["Threshold", *GAIN_COLUMNS],
            sorted(cuts, key=itemgetter(0)),
            folded=True,
        ),
    ]
