"""The report of `vote`: its finding, notes and tables, from the job's summary."""

from typing import Any

from calib.report.blocks import Cell, Chart, Note, Section, Table, format_interval
from calib.voting.report.charts import position_charts, profile_charts, scaling_charts, stopping_charts
from calib.voting.report.studies import significance_tables, study_tables

Results = dict[str, Any]

COUNTS = {
    "questions": "Questions",
    "unlabelled_questions": "Without gold",
    "traces": "Traces",
    "no_answer": "No answer",
    "ended_early": "Ended early",
    "no_token_confidence": "No token confidence",
    "not_graded": "Not graded",
    "failed": "Failed, left out",
}
ANSWER_CHARACTERS = 200


def vote_section(summary: Results) -> Section:
    groups = summary["groups"]
    graded = [group for group in groups if group["accuracy"]["majority"] is not None]
    total = summary["overall"] or groups[0]
    rows = [*graded, total] if len(graded) > 1 else graded
    blocks: list[Chart | Table | Note] = [
        *([_accuracy(rows), _versus_majority(total)] if graded else []),
        _stopping([*groups, total] if len(groups) > 1 else groups),
        *map(Note, _notes(summary)),
        *stopping_charts(graded),
        *scaling_charts(graded),
        *position_charts(graded),
        *profile_charts(summary["profiles"]),
        *study_tables(graded),
        *significance_tables(rows),
        _closest(groups, headline=not graded),
        Table(
            "counts", "Rows", ["Group", *COUNTS.values()], [[g["name"], *map(g.get, COUNTS)] for g in groups]
        ),
    ]
    title = "Votes on exact strings" if summary["exact_answers"] else "Votes"
    return Section(title, _finding(total), [b for b in blocks if not isinstance(b, Table) or b.rows])


def _finding(total: Results) -> str:
    accuracy = total["accuracy"]
    if accuracy["majority"] is None:
        text = "No question has gold. votes.parquet holds each question's answer and its share of the vote."
        return text + _saving(total["stopping"])
    text = "Majority is right on {majority:.1%} of questions, and one sample on {pass_at_1:.1%}.".format(
        **accuracy
    )
    # The best of eight methods on few questions flatters itself, so the paper's own is quoted.
    test = next((test for test in total["tests"] if test["against"] == "majority"), None)
    if test and (gain := total["minus_majority"][method := test["method"]]):
        name = "CDG" if method == "cdg" else method
        text += f" {name} gets {accuracy[method]:.1%}: {difference(gain, test)}."
    return text + _saving(total["stopping"])


def _saving(rules: Results) -> str:
    adaptive = rules["adaptive"]
    samples = adaptive["samples"] / rules["majority"]["samples"]
    if samples == 1:
        return ""
    cost = (
        f"{adaptive['token_share']:.0%} of the tokens"
        if adaptive["token_share"]
        else f"{samples:.0%} of the samples"
    )
    loss = f", at {points(gain)} against drawing them all" if (gain := adaptive["minus_majority"]) else ""
    return f" At a budget of {adaptive['budget']}, `generate --stop adaptive` would have spent {cost}{loss}."


def is_clear(gain: list[float], test: Results) -> bool:
    """On a handful of differing questions the bootstrap is too sure, so the exact test must agree."""
    return not gain[1] <= 0 <= gain[2] and test["wilcoxon_p"] < 0.05


def difference(gain: list[float], test: Results) -> str:
    """A paired difference from majority, and how far it can be trusted."""
    if is_clear(gain, test):
        return f"{'better' if gain[0] > 0 else 'worse'} than majority, at {points(gain)}"
    if gain[1] <= 0 <= gain[2]:
        return f"no clear difference from majority, at {points(gain)}"
    return (
        f"{points(gain)} against majority, but that rests on {test['wins'] + test['losses']} differing "
        f"questions and could be chance (Wilcoxon p = {test['wilcoxon_p']:.2f})"
    )


def points(interval: list[float]) -> str:
    """A difference in accuracy, in words."""
    return "{:+.1f} points (95% interval {:+.1f} to {:+.1f})".format(*(100 * value for value in interval))


def _notes(summary: Results) -> list[str]:
    cases = {
        "Each question has one trace, so there is nothing to vote on. If a column tells which rows share a "
        "question, name it with --column question_id=NAME": lambda group: group["traces_a_question"][1] == 1,
        "No token confidences, so DeepConf's rules and CDG were not run (`generate --mode reasoning` "
        "records them)": lambda group: group["cdg"] is None,
        "CDG ran with the untuned beta of 10. Run `calib sweep`, and pass its folder as --sweep": (
            lambda group: group["cdg"] and group["cdg"]["source"] == "untuned"
        ),
        "CDG's weights were chosen on these questions, so its accuracy is optimistic; the sweep's "
        "held-out accuracy is the one to trust": (
            lambda group: group["cdg"] and group["cdg"]["source"] == "sweep on this data set"
        ),
        "Questions have unequal numbers of traces, or traces were ended early. If a stopping rule did "
        "that, the savings here are only those beyond it, and one sample's accuracy is biased": (
            lambda group: group["ended_early"] or len(set(group["traces_a_question"])) > 1
        ),
    }
    notes = []
    for text, applies in cases.items():
        if names := [group["name"] for group in summary["groups"] if applies(group)]:
            notes.append(
                f"{text}." if len(names) == len(summary["groups"]) else f"{text}: {', '.join(names)}."
            )
    return notes


def _accuracy(groups: list[Results]) -> Table:
    methods = list(dict.fromkeys(method for group in groups for method in group["accuracy"]))
    return Table(
        "accuracy",
        "Accuracy",
        ["Group", *methods],
        [[group["name"], *map(group["accuracy"].get, methods)] for group in groups],
        "pass_at_1 is the share of a question's traces that are right. pass_at_1_answered pools the "
        "traces that have an answer, as the CDG paper does.",
        export=True,
        folded=len(groups) == 1,
    )


def _versus_majority(total: Results) -> Table:
    gains = total["minus_majority"]
    return Table(
        "methods",
        f"Methods: {total['name']}",
        ["Method", "Accuracy", "Minus majority"],
        [
            [method, value, format_interval(gains.get(method), "+") or ""]
            for method, value in total["accuracy"].items()
        ],
        "Brackets are 95% intervals, paired by question.",
        export=True,
        headline=True,
    )


def _stopping(groups: list[Results]) -> Table:
    rows: list[list[Cell]] = [
        [
            group["name"],
            rule,
            one["budget"],
            f"{one['samples']:.1f}",
            None if one["tokens"] is None else round(one["tokens"]),
            one["token_share"],
            one["accuracy"],
            format_interval(one["minus_majority"], "+"),
        ]
        for group in groups
        for rule, one in group["stopping"].items()
    ]
    return Table(
        "stopping",
        "Stopping rules, replayed",
        ["Group", "Rule", "Budget", "Samples", "Tokens", "Share of tokens", "Accuracy", "Minus majority"],
        rows,
        "Means for a question, over the stored order of samples and random ones. To run a rule live: "
        "generate --stop adaptive, or --stop deepconf --keep-pct 90 or 10.",
        export=True,
        folded=len(groups) > 3,
    )


def _closest(groups: list[Results], headline: bool) -> Table:
    rows = [
        [
            group["name"],
            (one["question"] or one["question_id"])[:ANSWER_CHARACTERS],
            one["answer"] and one["answer"][:ANSWER_CHARACTERS],
            one["share"],
        ]
        for group in groups
        for one in group["closest_votes"]
    ]
    columns = ["Group", "Question", "Majority's answer", "Share of the vote"]
    return Table("closest_votes", "The closest votes", columns, rows, headline=headline, folded=not headline)
