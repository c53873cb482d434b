import numpy as np
import pyarrow as pa
import pytest

from calib.errors import InputError
from calib.metrics import groups as grouping
from calib.metrics.calibration import brier
from calib.metrics.evaluation import check_and_pair, evaluate
from calib.metrics.groups import split_groups
from calib.metrics.report.section import evaluation_section
from calib.metrics.trends import trends
from calib.report.blocks import Chart
from calib.storage import plain
from calib.traces.schema import with_columns

CHANCE = np.random.default_rng(0).beta(0.3, 0.3, 400)
CORRECT = np.random.default_rng(1).random(400) < CHANCE


def traces(confidence=CHANCE, correct=CORRECT, **columns):
    rows = len(confidence)
    given = {
        "model": "m",
        "dataset": "d",
        "question_id": [f"q{n}" for n in range(rows)],
        "sample": 0,
    } | columns
    filled = {name: [value] * rows if np.isscalar(value) else value for name, value in given.items()}
    return with_columns(
        pa.table({"confidence": pa.array(confidence, pa.float64())}), correct=correct, **filled
    )


def summarise(*tables, group_by=(), **options):
    groups, mistakes = split_groups(tables, group_by)
    summary = plain(evaluate(groups, **options))
    return summary, evaluation_section(summary, mistakes)


def test_scorers_are_paired_by_answer_whatever_the_order_of_rows():
    base, tuned = traces([0.9] * 400, scorer="base"), traces(scorer="tuned")
    summary, section = summarise(tuned.take(np.arange(399, 99, -1)), base)
    (pair,) = summary["comparisons"]
    assert (pair["before"]["name"], pair["after"]["name"], pair["n"]) == (
        "m / d / base",
        "m / d / tuned",
        300,
    )
    expected = brier(CHANCE[100:], CORRECT[100:]) - brier([0.9] * 300, CORRECT[100:])
    assert pair["difference"]["brier"]["value"] == pytest.approx(expected)
    assert pair["difference"]["accuracy"] == {"value": 0, "low": 0, "high": 0}
    assert "tuned is better than base" in section.finding
    assert "base is worse than tuned" in summarise(base, tuned, baseline="tuned")[1].finding
    assert "not clearly different" in summarise(tuned, traces(scorer="again"))[1].finding


def test_intervals_and_thresholds_do_not_depend_on_the_order_of_rows():
    table = traces(question_id=[f"q{n // 2}" for n in range(400)], sample=[0, 1] * 200)
    (first,), (second,) = (summarise(rows, risk=0.2)[0]["groups"] for rows in (table, table[::-1]))
    assert first["intervals"]["auroc"] == pytest.approx(second["intervals"]["auroc"])
    assert first["threshold"] == second["threshold"]


def test_group_by_never_pools_scorers():
    tables = [traces(scorer=scorer, topic=["a", "b"] * 200) for scorer in ("base", "tuned")]
    summary, _ = summarise(*tables, traces(scorer="base", topic="c", dataset="e"), group_by=["topic"])
    assert [group["name"] for group in summary["groups"]] == [
        "a / base",
        "b / base",
        "a / tuned",
        "b / tuned",
        "c",
    ]
    assert len(summary["comparisons"]) == 2


def test_several_data_sets_get_their_own_figures_and_an_unweighted_mean():
    tables = [
        traces(confidence[:rows], CORRECT[:rows], dataset=name, scorer=scorer)
        for name, rows in (("large", 400), ("small", 50))
        for scorer, confidence in (("base", [0.9] * 400), ("tuned", CHANCE))
    ]
    summary, section = summarise(*tables)
    assert summary["means"][1]["brier"] == pytest.approx(
        (brier(CHANCE, CORRECT) + brier(CHANCE[:50], CORRECT[:50])) / 2
    )
    titles = {block.title for block in section.blocks if isinstance(block, Chart)}
    assert titles >= {"Reliability: large", "Confidence: large", "Reliability: small", "Confidence: small"}
    assert "Of 2 paired comparisons, ranking is clearly better in 2 and worse in 0" in section.finding


def test_missing_values_are_counted_and_never_scored():
    some = traces(
        [0.8, None, 0.3, 0.6], [True, False, None, False], status=["ok", "no_answer", "grader_error", "ok"]
    )
    summary, section = summarise(some, traces([None], [None], model="M"))
    group, empty = summary["groups"]
    assert [group[name] for name in ("n", "not_graded", "no_confidence", "accuracy")] == [2, 1, 1, 0.5]
    assert group["accuracy_of_graded"] == pytest.approx(1 / 3)
    assert (empty["n"], empty["brier"]) == (0, None)
    assert "3 of 5 rows" in section.finding
    assert "spell them alike" in section.finding


def test_the_threshold_names_what_it_holds_for_and_both_readouts_are_measured():
    stated = np.round(CHANCE * 9) / 9
    table = traces(scorer="tuned", adapter="runs/a/adapter", confidence_mean=CHANCE, confidence_stated=stated)
    (group,) = summarise(table, risk=0.2)[0]["groups"]
    holds_for = group["threshold"]["holds_for"]
    assert [holds_for[name] for name in ("model", "adapter", "readout")] == ["m", "runs/a/adapter", "mean"]
    assert group["threshold"]["accepted"] == (group["threshold"]["threshold"] <= CHANCE).sum()
    assert group["readouts"]["stated"]["brier"] == pytest.approx(brier(stated, CORRECT))


def test_many_samples_of_few_questions_support_no_threshold():
    table = traces([0.9] * 400, [True] * 400, question_id=list("abcd") * 100, sample=np.arange(400))
    summary, section = summarise(table)
    assert summary["groups"][0]["threshold"]["threshold"] is None
    assert "at least 59 questions, and there are 4" in section.finding


def test_the_worst_mistakes_are_found_across_batches():
    table = traces()
    _, mistakes = split_groups([table[:100], table[100:]])
    assert [row["confidence"] for row in mistakes] == sorted(CHANCE[~CORRECT])[:-11:-1]


def test_what_cannot_be_evaluated_is_refused(monkeypatch):
    with pytest.raises(InputError, match="calib grade"):
        summarise(traces([0.5], [None]))
    with pytest.raises(InputError, match="not among the scorers: base"):
        summarise(traces(scorer="base"), baseline="bass")
    monkeypatch.setattr(grouping, "MAX_GROUPS", 10)
    with pytest.raises(InputError, match="400 groups"):
        summarise(traces(), group_by=["question_id"])


def test_scorers_are_paired_within_their_wording():
    def pairs(scorers, baseline=None):
        groups, _ = split_groups([traces(scorer=scorer) for scorer in scorers])
        return [tuple(group.keys["scorer"] for group in pair) for pair in check_and_pair(groups, baseline)]

    after, before = ([f"{who}, {form} text" for form in ("percent", "words")] for who in ("adapter", "base"))
    assert pairs(after + before) == list(zip(before, after, strict=True))
    assert pairs([before[0], "adapter"]) == [(before[0], "adapter")]
    assert [pair[0] for pair in pairs(after + before, before[1])] == [before[1]] * 3


def test_a_constant_is_not_called_better_than_a_ranker_that_is_off_scale():
    ranker, constant = traces(0.9 + CHANCE / 10, scorer="ranker"), traces([0.5] * 400, scorer="constant")
    summary, section = summarise(ranker, constant)
    change = summary["comparisons"][0]["difference"]
    assert change["brier"]["high"] < 0 < change["brier_recalibrated"]["low"]
    assert "constant is better calibrated than ranker, but ranks worse" in section.finding
    assert "recalibrated, ranker is ahead" in section.finding


def test_adapters_of_one_name_stay_apart():
    tables = [traces(scorer="adapter tuned", adapter=f"/runs/seed{n}/tuned/adapter") for n in (0, 1)]
    (pair,) = summarise(*tables)[0]["comparisons"]
    assert [pair[side]["name"][-13:] for side in ("before", "after")] == ["tuned (seed0)", "tuned (seed1)"]


def weeks(accuracies, seed=0):
    random = np.random.default_rng(seed)
    week = random.integers(len(accuracies), size=300 * len(accuracies))
    times = np.datetime64("2025-12-15T10:00:00") + week * np.timedelta64(7, "D")
    return traces([0.8] * week.size, random.random(week.size) < np.array(accuracies)[week], time=times)


def test_weeks_come_in_order_and_a_fall_is_marked():
    summary, section = summarise(weeks([0.8, 0.8, 0.8, 0.59, 0.59]), group_by=["time:week"])
    names = ["2025-W51", "2025-W52", "2026-W01", "2026-W02", "2026-W03"]
    assert [group["name"] for group in summary["groups"]] == names
    assert {change["period"] for change in summary["trends"][0]["changes"]} == {"2026-W02"}
    assert section.finding.startswith("Accuracy fell from 0.")
    trend = next(block for block in section.blocks if isinstance(block, Chart))
    assert trend.series[-1].label == "change, from 2026-W02"


def test_a_steady_trend_is_seldom_marked():
    found = [trends(split_groups([weeks([0.8] * 6, seed)], ["time:week"])[0]) for seed in range(40)]
    assert sum(bool(trend["changes"]) for (trend,) in found) <= 2
