"""What `evaluate` found, in words: did it help, by how much, how sure, and what to do next."""

from collections.abc import Iterable, Mapping, Sequence
from statistics import fmean

from calib.metrics.evaluation import Summary
from calib.report.blocks import format_cell
from calib.traces.columns import simplified

FEW_ANSWERS = 30
WEAK_AUROC = 0.6
NOTABLE_GAP = 0.02
THRESHOLDS_NAMED = 4


def finding(summary: Summary, labels: Mapping[str, str]) -> str:
    groups = {group["name"]: group for group in summary["groups"] if group["n"]}
    pairs = summary["comparisons"]
    if len(pairs) == 1:
        sentences = [_one_change(pairs[0], labels), _next_step(groups[pairs[0]["after"]["name"]])]
    elif pairs:
        sentences = [_many_changes(pairs, groups, labels), _thresholds(groups, labels)]
    elif len(groups) == 1:
        (group,) = groups.values()
        sentences = [_one_group(group), _next_step(group)]
    else:
        sentences = [_many_groups(list(groups.values()), labels), _thresholds(groups, labels)]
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
    best, *_, worst = (
        f"{labels[g['name']]} (Brier {g['brier']:.3f}, ECE {g['ece']:.3f}, AUROC {format_cell(g['auroc'])})"
        for g in sorted(groups, key=lambda group: group["brier"])
    )
    return f"Of {len(groups)} groups, the Brier score is best for {best} and worst for {worst}."


def _direction(pair: Summary) -> int:
    """-1 if the Brier score clearly fell, 1 if it clearly rose."""
    change = pair["difference"]["brier"]
    return 0 if pair["n"] < FEW_ANSWERS else (change["low"] > 0) - (change["high"] < 0)


def _one_change(pair: Summary, labels: Mapping[str, str]) -> str:
    before, after, change = pair["before"], pair["after"], pair["difference"]["brier"]
    verdict = {-1: "is better than", 0: "is not clearly different from", 1: "is worse than"}[_direction(pair)]
    opening = f"On {pair['n']:,} answers, {labels[after['name']]} {verdict}"
    if pair["n"] < FEW_ANSWERS:
        opening = f"{pair['n']:,} answers are too few to judge {labels[after['name']]} against"
    names = {"ece": "ECE", "auroc": "AUROC"} | (
        {"accuracy": "accuracy"} if before["accuracy"] != after["accuracy"] else {}
    )
    others = ", ".join(
        f"{title} from {format_cell(before[n])} to {format_cell(after[n])}" for n, title in names.items()
    )
    return (
        f"{opening} {labels[before['name']]}: "
        f"Brier goes from {before['brier']:.3f} to {after['brier']:.3f} (95% interval of the change "
        f"{change['low']:+.3f} to {change['high']:+.3f}), {others}."
    )


def _many_changes(pairs: Sequence[Summary], groups: Mapping[str, Summary], labels: Mapping[str, str]) -> str:
    directions = [_direction(pair) for pair in pairs]
    counts = (
        f"Brier is clearly lower in {directions.count(-1)} of {len(pairs)} paired comparisons, "
        f"and clearly higher in {directions.count(1)}."
    )
    if len({groups[pair["after"]["name"]]["keys"]["scorer"] for pair in pairs}) > 1:
        best = min(pairs, key=lambda pair: pair["difference"]["brier"]["value"])
        return f"{counts} {_one_change(best, labels)}"
    changes = [
        f"{title} from {fmean(pair['before'][n] for pair in pairs):.3f} "
        f"to {fmean(pair['after'][n] for pair in pairs):.3f}"
        for n, title in (("brier", "Brier"), ("ece", "ECE"), ("auroc", "AUROC"))
        if all(pair["difference"][n] for pair in pairs)
    ]
    return f"{counts} On average they take {', '.join(changes)}."


def _next_step(group: Summary) -> str:
    found = group["threshold"]
    if found["threshold"] is not None:
        return (
            f"Accept answers with a confidence of {found['threshold']:.2f} or more: that keeps "
            f"{found['coverage']:.0%} of them, of which at most {found['risk'] * 100:g}% are wrong "
            f"({(1 - found['delta']) * 100:g}% sure)."
        )
    if found["questions"] < found["questions_needed"]:
        advice = "Grade more answers."
    elif group["auroc"] is not None and group["auroc"] < WEAK_AUROC:
        advice = "The confidence barely tells right from wrong, which `calib train` is for."
    else:
        advice = "Grade more answers, or allow a higher --risk."
    return f"No threshold can promise at most {found['risk'] * 100:g}% wrong: {found['reason']}. {advice}"


def _thresholds(groups: Mapping[str, Summary], labels: Mapping[str, str]) -> str:
    found = {labels[name]: group["threshold"] for name, group in groups.items()}
    supported = [
        f"{one['threshold']:.0%} for {name}" for name, one in found.items() if one["threshold"] is not None
    ]
    risk = next(iter(found.values()))["risk"]
    count = f"{len(supported)} of {len(groups)} groups support a threshold with at most {risk * 100:g}% wrong"
    return f"{count}: {', '.join(supported)}." if 0 < len(supported) <= THRESHOLDS_NAMED else f"{count}."
