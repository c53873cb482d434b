"""What `evaluate` found, in words: did it help, by how much, how sure, and what to do next."""

from collections.abc import Iterable, Mapping, Sequence
from statistics import fmean

import numpy as np

from calib.metrics.evaluation import Summary
from calib.report.blocks import format_cell
from calib.traces.columns import simplified

FEW_ANSWERS = 30
WEAK_AUROC = 0.6
NOTABLE_GAP = 0.02
NOTABLE_CHANGE = 0.001
THRESHOLDS_NAMED = 4
CHANGES_NAMED = 3
# What is judged apart: the sign of a change for the better, and how a gain and a loss are worded.
ASPECTS = {
    "auroc": (1, "ranks better", "ranks worse"),
    "ece": (-1, "is better calibrated", "is worse calibrated"),
    "accuracy": (1, "is right more often", "is right less often"),
}
ADVICE = {
    "few_questions": "Grade more answers.",
    "unproven": "Grade more answers.",
    "ties": "Allow a higher --risk, or fit a policy on finer signals.",
    "errors": "Allow a higher --risk, or fit a policy on more signals.",
}


def finding(summary: Summary, labels: Mapping[str, str]) -> str:
    groups = {group["name"]: group for group in summary["groups"] if group["n"]}
    pairs = summary["comparisons"]
    if len(pairs) == 1:
        sentences = [_one_change(pairs[0], labels), next_step(groups[pairs[0]["after"]["name"]])]
    elif pairs:
        sentences = [_many_changes(pairs, groups, labels), _thresholds(groups, labels)]
    elif len(groups) == 1:
        (group,) = groups.values()
        sentences = [_one_group(group), next_step(group)]
    else:
        sentences = [_many_groups(list(groups.values()), labels), _thresholds(groups, labels)]
    if summary["trends"] and not pairs:
        sentences[0] = trend_finding(summary["trends"])
    elif summary["trends"]:
        sentences.insert(0, trend_finding(summary["trends"]))
    rows, used = (sum(group[name] for group in summary["groups"]) for name in ("rows", "n"))
    if used < rows:
        sentences.append(f"Left out for want of a verdict or a confidence: {rows - used:,} of {rows:,} rows.")
    return " ".join([*sentences, *_lookalikes(labels.values())])


def _lookalikes(labels: Iterable[str]) -> list[str]:
    first: dict[str, str] = {}
    for label in labels:
        if (other := first.setdefault(simplified(label), label)) != label:
            return [f"{other!r} and {label!r} are kept apart: if they are one group, spell them alike."]
    return []


def _one_group(group: Summary) -> str:
    gap = group["mean_confidence"] - group["accuracy"]
    low, high = group["intervals"]["accuracy"]
    if group["n"] < FEW_ANSWERS:
        verdict = "There are too few answers to judge"
    elif abs(gap) > NOTABLE_GAP and not low <= group["mean_confidence"] <= high:
        verdict = "These answers are " + ("overconfident" if gap > 0 else "underconfident")
    else:
        verdict = "Overall, these answers are neither clearly overconfident nor underconfident"
    return (
        f"{verdict}: mean confidence is {group['mean_confidence']:.0%}, and {group['accuracy']:.0%} of "
        f"{group['n']:,} are right (ECE {group['ece']:.3f}, AUROC {format_cell(group['auroc'])}, "
        f"Brier {group['brier']:.3f})."
    )


def _many_groups(groups: Sequence[Summary], labels: Mapping[str, str]) -> str:
    def extremes(title: str, name: str) -> str:
        known = [group for group in groups if group[name] is not None]
        ordered = sorted(known, key=lambda group: -ASPECTS[name][0] * group[name])
        named = [f"{labels[group['name']]} ({name.upper()} {group[name]:.3f})" for group in ordered]
        return f"{title} is best for {named[0]} and worst for {named[-1]}" if len(named) > 1 else ""

    parts = filter(None, (extremes("ranking", "auroc"), extremes("calibration", "ece")))
    return f"Of {len(groups)} groups, {'; '.join(parts)}."


def trend_finding(trends: Sequence[Summary]) -> str:
    found = [(trend["name"], change) for trend in trends for change in trend["changes"]]
    if not found:
        return "Neither accuracy nor calibration changed over time by more than chance explains."
    found.sort(key=lambda pair: (pair[1]["metric"] != "accuracy", -abs(pair[1]["after"] - pair[1]["before"])))
    subjects = {"accuracy": "Accuracy", "overconfidence": "Confidence minus accuracy"}
    sentences = [
        f"{subjects[change['metric']]}{f' of {name}' * (len(trends) > 1)} "
        f"{'fell' if change['after'] < change['before'] else 'rose'} from {change['before']:.2f} to "
        f"{change['after']:.2f}, starting with {change['period']}."
        for name, change in found[:CHANGES_NAMED]
    ]
    more = len(found) - CHANGES_NAMED
    return " ".join(sentences) + f" The report lists {more} more." * (more > 0)


def _direction(pair: Summary, metric: str) -> int:
    """1 if the metric clearly got better, -1 if it clearly got worse."""
    change = pair["difference"][metric]
    if pair["n"] < FEW_ANSWERS or not change or abs(change["value"]) < NOTABLE_CHANGE:
        return 0
    return ((change["low"] > 0) - (change["high"] < 0)) * (ASPECTS[metric][0] if metric in ASPECTS else -1)


def _one_change(pair: Summary, labels: Mapping[str, str]) -> str:
    before, after = (labels[pair[side]["name"]] for side in ("before", "after"))

    def figures(metric: str) -> str:
        return f"from {format_cell(pair['before'][metric])} to {format_cell(pair['after'][metric])}"

    directions = {metric: _direction(pair, metric) for metric in (*ASPECTS, "brier_recalibrated")}
    gains = " and ".join(gain for metric, (_, gain, _) in ASPECTS.items() if directions[metric] > 0)
    losses = " and ".join(loss for metric, (_, _, loss) in ASPECTS.items() if directions[metric] < 0)
    signs = set(directions.values()) - {0}
    # Calibration alone never decides: a constant can have the best.
    if directions["auroc"] == directions["brier_recalibrated"] == directions["accuracy"] == 0 and signs:
        verdict = f"{gains or losses} than {before}, and not clearly different at ranking"
    elif len(signs) == 1:
        how = f": it {gains or losses}" * bool(gains or losses)
        verdict = f"is {'better' if signs == {1} else 'worse'} than {before}{how}"
    elif gains and losses:
        verdict = f"{gains} than {before}, but {losses}"
    elif signs:
        verdict = f"{gains or losses} than {before}, as it stands"
    else:
        verdict = f"is not clearly different from {before}"
    opening = f"On {pair['n']:,} answers, {after} {verdict}."
    if pair["n"] < FEW_ANSWERS:
        opening = f"{pair['n']:,} answers are too few to judge {after} against {before}."
    accuracy = f", accuracy {figures('accuracy')}" * (pair["before"]["accuracy"] != pair["after"]["accuracy"])
    text = (
        f"{opening} AUROC goes {figures('auroc')}, ECE {figures('ece')}, Brier {figures('brier')}{accuracy}."
    )
    if change := pair["difference"]["brier_recalibrated"]:
        ahead = {1: f"{after} is ahead", 0: "neither is clearly ahead", -1: f"{before} is ahead"}
        text += (
            f" With both recalibrated, {ahead[directions['brier_recalibrated']]}: Brier goes "
            f"{figures('brier_recalibrated')} (95% interval of the change "
            f"{change['low']:+.3f} to {change['high']:+.3f})."
        )
    return text


def _many_changes(pairs: Sequence[Summary], groups: Mapping[str, Summary], labels: Mapping[str, str]) -> str:
    def tally(metric: str) -> str:
        directions = [_direction(pair, metric) for pair in pairs]
        return f"in {directions.count(1)} and worse in {directions.count(-1)}"

    counts = (
        f"Of {len(pairs)} paired comparisons, ranking is clearly better {tally('auroc')}; calibration is "
        f"clearly better {tally('ece')}."
    )
    if len({groups[pair["after"]["name"]]["keys"]["scorer"] for pair in pairs}) > 1:
        best = min(
            pairs, key=lambda pair: (pair["difference"]["brier_recalibrated"] or {"value": 1})["value"]
        )
        return f"{counts} {_one_change(best, labels)}"
    changes = [
        f"{title} from {fmean(pair['before'][n] for pair in pairs):.3f} "
        f"to {fmean(pair['after'][n] for pair in pairs):.3f}"
        for n, title in (("auroc", "AUROC"), ("ece", "ECE"), ("brier", "Brier"))
        if all(pair["difference"][n] for pair in pairs)
    ]
    return f"{counts} On average they take {', '.join(changes)}."


def next_step(group: Summary) -> str:
    found = group["threshold"]
    if found["threshold"] is not None:
        return (
            f"Accept answers with a confidence of {format_threshold(found['threshold'])} or more: that keeps "
            f"{format_share(found, 'coverage')} of them, of which at most {found['risk'] * 100:g}% are wrong "
            f"({(1 - found['delta']) * 100:g}% sure). Here {format_share(found, 'error')} were."
        )
    advice = ADVICE[found["cause"]]
    if found["cause"] in ("ties", "errors") and group["auroc"] is not None and group["auroc"] < WEAK_AUROC:
        advice = "The confidence barely tells right from wrong, which more signals or `calib train` can mend."
    return f"No threshold can promise at most {found['risk'] * 100:g}% wrong: {found['reason']}. {advice}"


def format_threshold(threshold: float) -> str:
    """In full: a rounded one would accept other answers."""
    return np.format_float_positional(threshold, min_digits=2)


def format_share(found: Summary, name: str) -> str:
    return format_percent((found[name], *found[f"{name}_interval"]))


def format_percent(interval: Iterable[float], sign: str = "") -> str:
    return "{:{s}.1%} [{:{s}.1%}, {:{s}.1%}]".format(*interval, s=sign)


def _thresholds(groups: Mapping[str, Summary], labels: Mapping[str, str]) -> str:
    found = {labels[name]: group["threshold"] for name, group in groups.items()}
    supported = [
        f"{format_threshold(one['threshold'])} for {name}"
        for name, one in found.items()
        if one["threshold"] is not None
    ]
    risk = next(iter(found.values()))["risk"]
    count = f"{len(supported)} of {len(groups)} groups support a threshold with at most {risk * 100:g}% wrong"
    return f"{count}: {', '.join(supported)}." if 0 < len(supported) <= THRESHOLDS_NAMED else f"{count}."
