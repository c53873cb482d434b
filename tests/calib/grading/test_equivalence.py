import json
import subprocess
from collections import Counter
from itertools import groupby

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from calib.grading.checker import TIMEOUT_SECONDS, Checker, shared_checker
from calib.grading.equivalence import equivalent, form_of
from calib.grading.groups import AnswerGroups
from calib.grading.verifier import estimate, numbers

seeded = settings(derandomize=True, deadline=None)


def group_equivalent(answers, question=""):
    return list(map(AnswerGroups(question).add, answers))


@pytest.fixture(scope="module")
def checker():
    checker = shared_checker(TIMEOUT_SECONDS)
    yield checker
    checker.close()


@pytest.mark.parametrize(
    ("gold", "answer", "same"),
    [
        ("1/2", r"\dfrac12", True),
        ("025", "25.0", True),
        (r"\$32,\!348", "32348 dollars", True),
        (r"90^\circ", r"90 \text{ degrees}", True),
        ("x=5", "5", True),
        ("5", "5 months", True),
        ("25", "m+n=20+5=25", True),
        ("20", "m+n=20+5=25", False),
        ("2,5", "2.5", True),
        ("1,250", "1.25", False),
        (r"1\frac{4}{5}", "1.8", True),
        (r"-\frac{1}{3}", "-0.333333", True),
        (r"50\%", "0.5", True),
        ("50", "50%", True),
        ("3000000", "3 million", True),
        (r"\text{(C)}", "C", True),
        (r"\text{East}", "east", True),
        ("1/3", "0.33", False),
        ("0.0000001", "0.0000002", False),
        ("3", r"3 \text{ million}", False),
        ("5", "-5", False),
        ("10000000000000001", "10000000000000000", False),
    ],
)
def test_plain_answers_need_no_checker(gold, answer, same):
    assert equivalent(gold, answer, checker=None) is same


@pytest.mark.parametrize(
    ("gold", "answer", "same"),
    [
        (r"2\sqrt{2}", r"\sqrt8", True),
        (r"\frac{\sqrt{3}}{3}", r"\frac{1}{\sqrt3}", True),
        ("(a+5)(b+2)", "ab+2a+5b+10", True),
        ("1,-2", "-2, 1", True),
        ("1024", "2^{10}", True),
        ("0.25", "2^{-2}", True),
        ("1/3", "3^{-1}", True),
        (r"\left( 3, \frac{\pi}{2} \right)", r"(3, \pi/2)", True),
        (r"2\sqrt{2}", "2*sqrt(2)", True),
        (r"2\pi", "2π", True),
        ("(3,4]", "[3,4]", False),
        ("2", r"2\pi", False),
        ("2", "2x", False),
        (r"2\sqrt{3}", "2√3", True),
        ("2", "2√3 units", False),
        ("4", "4π square units", False),
        ("1024", "2^10", True),
        ("1", "1 hour 30 minutes", False),
        ("3", "3 fifths", False),
        ("2", "x=1, x=2", False),
        ("1.414214", r"\sqrt{2}", True),
        ("5", "5 or 6", False),
        ("6", "5 or 6", False),
        ("1", "1/0", False),
        ("4", r"\frac{", False),
    ],
)
def test_expressions(checker, gold, answer, same):
    assert equivalent(gold, answer, checker) is same


def test_groups_expressions_with_the_numbers_that_they_equal():
    answers = ["1/2", "x+1", r"\sqrt{8}", "0.5", "2^{-1}", "1+x", r"2\sqrt2", "3", "x+2"]
    assert group_equivalent(answers) == [0, 1, 2, 0, 0, 1, 2, 3, 4]


def test_grouping_numbers_and_prose_starts_no_process(monkeypatch):
    monkeypatch.delattr(Checker, "value")
    monkeypatch.delattr(subprocess, "Popen")
    answers = ["7", "The Hague", "7.0", "hague.", "seven", "8 March", "8 May"]
    assert group_equivalent(answers) == [0, 1, 0, 1, 0, 2, 3]


@pytest.mark.parametrize(
    ("answers", "groups"),
    [
        (["5 miles", "5 km", "5 kilometres", "5"], [0, 1, 1, 2]),
        (["18", r"18 \text{ dollars}", "18 dollars"], [0, 0, 0]),
        (["5 m", "5 km", "5 miles"], [0, 1, 2]),
        (["2 hours", "120 min", "2 days"], [0, 0, 1]),
        (["4:30", "2:15", "04:30", "1:2:4", "1:4:2"], [0, 1, 0, 2, 3]),
        (["2^{-70}", "2^{-71}", r"\frac{1}{2^{70}}", "3e-20", r"3\times10^{-20}", "0"], [0, 1, 0, 2, 2, 3]),
        (["-12", "negative 12", "12", "3,75", "3.75", "75"], [0, 0, 1, 2, 2, 3]),
        ([r"\boxed{}", None, " ", "4"], [None, None, None, 0]),
        (['{"a": 1, "b": 2}', '{"b": 2.0, "a": 1}', '{"a": 2, "b": 1}'], [0, 0, 1]),
        (["It is north of Paris.", "It is south of Paris."], [0, 1]),
        (["50%", "50", r"50\%"], [0, 1, 0]),
        (["It is Paris.", "The capital is Paris.", "Paris", "Lyon", "Lyon"], [0, 0, 0, 1, 1]),
        (["It opened in 1998.", "1998"], [0, 0]),
        (["It is Paris or Lyon.", "It is not Paris.", "Paris", "Lyon"], [0, 1, 2, 3]),
        (["York", "New York", "It is New York.", "Duke of York"], [0, 1, 1, 2]),
        (["Hamlet", "Hamlet is by Marlowe."], [0, 1]),
    ],
)
def test_groups_keep_units_apart_and_join_sentences(answers, groups):
    assert group_equivalent(answers, "Who wrote Hamlet?") == groups


@pytest.mark.parametrize(
    "expression",
    [r"-2^{2}+3\sqrt{5}", r"\frac{1+\sqrt{2}}{3}\pi", "12(4-1.5)^2", "37/3-3", r"2\cdot3^{-1}", "8/2/2"],
)
def test_an_estimate_is_math_verifys_value(expression):
    assert estimate(expression) == pytest.approx(float(numbers(expression)[0]))


@pytest.mark.parametrize(
    "expression",
    [r"2\frac{1}{2}", r"1/2\pi", "2x", "(1,2)", r"\sqrt[3]{8}", r"\sqrt{-1}", "10^{20}+1-10^{20}", "(1", ""],
)
def test_what_is_not_plain_arithmetic_has_no_estimate(expression):
    assert estimate(expression) is None


def test_exact_groups_compare_raw_strings():
    assert list(map(AnswerGroups(exact=True).add, ["1/2", "0.5", "1/2", ""])) == [0, 1, 0, None]


def test_the_sample_votes_are_won_by_the_right_answer(data):
    rows = map(json.loads, (data / "cases/files/vote_equivalence.jsonl").read_bytes().splitlines())
    for gold, samples in groupby(rows, lambda row: row["gold"]):
        groups = AnswerGroups()
        votes = Counter(groups.add(row["answer"]) for row in samples if row["answer"])
        (winner, most), (_, next_most) = votes.most_common(2)
        assert winner == groups.add(gold) and most > next_most


@seeded
@given(st.integers(-(10**12), 10**12), st.integers(1, 999))
def test_every_spelling_of_a_number_has_one_form(top, bottom):
    spellings = [
        f"{top:,}",
        f"${top}.00$",
        f"{top * bottom}/{bottom}",
        rf"\frac{{{top * bottom}}}{{{bottom}}}",
    ]
    assert {form_of(spelling).key for spelling in spellings} == {str(top)}


@seeded
@given(st.text() | st.text("0123456789.,/-%{}\\frac $"))
def test_space_around_an_answer_never_matters(answer):
    assert form_of(f" {answer}\n").key == form_of(answer).key
