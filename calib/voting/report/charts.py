"""The figures of `vote`, from the job's summary."""

from typing import Any

from calib.report.blocks import Chart, Series

Results = dict[str, Any]

HISTOGRAMS = {
    "mean": "Mean confidence",
    "tail": "Tail confidence",
    "gain": "Confidence gain",
    "score": "CDG score of an answer",
}


def stopping_charts(groups: list[Results]) -> list[Chart]:
    charts = []
    for group in groups:
        curves = group["stopping_curves"]
        cost = "tokens" if all(all(curve["tokens"]) for curve in curves.values()) else "samples"
        charts.append(
            Chart(
                f"stopping_{group['name']}",
                f"Accuracy against {cost}: {group['name']}",
                f"{cost.capitalize()} a question",
                "Accuracy",
                [Series(rule, curve[cost], curve["accuracy"]) for rule, curve in curves.items()],
                f"A point for each budget, up to {curves['majority']['budgets'][-1]} samples.",
                log_x=True,
                pdf=True,
            )
        )
    return charts


def scaling_charts(groups: list[Results]) -> list[Chart]:
    """Majority alone is already a line of the stopping chart."""
    return [
        Chart(
            f"scaling_{group['name']}",
            f"Accuracy against traces: {group['name']}",
            "Traces a question",
            "Accuracy",
            [Series(method, scaling["budgets"], values) for method, values in scaling["accuracy"].items()],
            "Means over random subsets, the same for every method.",
            log_x=True,
            pdf=True,
        )
        for group in groups
        if len((scaling := group["scaling"])["accuracy"]) > 1
    ]


def position_charts(groups: list[Results]) -> list[Chart]:
    lines: dict[str, list[Series]] = {}
    for group in groups:
        if study := group.get("positions"):
            model = group["name"].removesuffix(f" / {group['dataset']}")
            lines.setdefault(model, []).append(
                Series(group["dataset"], study["position_pct"], study["accuracy"])
            )
    x_label = "Percent of tokens at each end"
    return [
        Chart(
            f"position_{model}",
            f"CDG against position: {model}",
            x_label,
            "Accuracy",
            series,
            pdf=True,
        )
        for model, series in lines.items()
    ]


def profile_charts(profiles: dict[str, Results]) -> list[Chart]:
    charts = []
    for model, profile in profiles.items():
        curve = [
            Series(side, list(range(1, len(values) + 1)), values) for side, values in profile["curve"].items()
        ]
        title = f"Confidence along a trace: {model}"
        charts.append(
            Chart(f"curve_{model}", title, "Tenth of the trace", "Token confidence", curve, pdf=True)
        )
        for name, label in HISTOGRAMS.items():
            shares = profile["histograms"][name]
            sides = [Series(side, shares["centres"], shares[side], "step") for side in ("right", "wrong")]
            y_label = "Share of answers" if name == "score" else "Share of traces"
            charts.append(Chart(f"{name}_{model}", f"{label}: {model}", label, y_label, sides, pdf=True))
    return charts
