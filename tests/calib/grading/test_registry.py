import subprocess
import sys

import pyarrow as pa
import pytest

from calib.errors import InputError
from calib.grading.grader import Grader, MixedGrader, check_gold
from calib.grading.methods.function import function_identity, function_paths
from calib.grading.protocol import Method
from calib.grading.registry import GRADERS, GraderEntry
from calib.questions.defaults import choose_grader, stored_grader


class SameLength(Method):
    def compare(self, answer, golds, question):
        return len(answer) in map(len, golds)


def test_a_grader_is_added_by_the_registry_alone(monkeypatch):
    monkeypatch.setitem(GRADERS, "length", GraderEntry(f"{__name__}:SameLength"))
    rows = pa.table(
        {
            "grader": ["length", "exact", "length", "math", "exact"],
            "gold": [["cat"], ["cat"], ["cat"], ["2"], ["Answer: 2"]],
            "response": ["Answer: dog", "Cat", "mouse", "1 + 1 = 2", "Answer: 2"],
        }
    )
    graded = MixedGrader().grade(rows)
    assert graded["answer"].to_pylist() == ["dog", "Cat", "mouse", "2", "2"]
    assert graded["correct"].to_pylist() == [True, False, False, True, True]
    assert stored_grader(rows) == "length"


def test_the_registry_imports_nothing_heavy():
    program = "import sys, calib.grading.registry; sys.exit('pyarrow' in sys.modules)"
    assert subprocess.call([sys.executable, "-c", program]) == 0


@pytest.fixture
def package(tmp_path, monkeypatch):
    """A user's package in the current folder, which is not on the path."""
    folder = tmp_path / "marking"
    folder.mkdir()
    (folder / "__init__.py").write_text("")
    (folder / "limits.py").write_text("MARGIN = 1\n")
    (folder / "unused.py").write_text("")
    (folder / "rules.py").write_text(
        "from .limits import MARGIN\n"
        "def near(answer, gold): return abs(float(answer) - float(gold)) <= MARGIN\n"
        "def quoted(response, context): return response in context\n"
        "def score(answer, golds): return 0.5\n"
        "def unnamed(a, b): return True\n"
    )
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [path for path in sys.path if path])
    yield folder
    for module in [module for module in sys.modules if module.startswith("marking")]:
        del sys.modules[module]


def test_a_function_grades_and_its_failure_is_no_label(package, caplog):
    rows = pa.table({"gold": [["1", "10"]] * 3, "response": ["Answer: 10.5", "5", "many"]})
    graded = Grader("marking.rules:near").grade(rows)
    assert graded["correct"].to_pylist() == [True, False, None]
    assert graded["status"].to_pylist() == ["ok", "ok", "grader_error"]
    assert "could not convert" in caplog.text
    assert set(Grader("marking.rules:score").grade(rows)["status"].to_pylist()) == {"grader_error"}


def test_a_function_gets_the_columns_that_it_names(package):
    rows = pa.table(
        {"gold": [["-"]] * 2, "response": ["<think>hm</think>red", "blue"], "context": ["red"] * 2}
    )
    assert Grader("marking.rules:quoted").grade(rows)["correct"].to_pylist() == [True, False]


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("marking.rules:far", "no attribute 'far'"),
        ("marking.laws:near", "No module named"),
        ("marking.rules:MARGIN", "plain function"),
        ("marking.rules:unnamed", "parameters from: answer, gold"),
        ("marking/rules.py:near", "package.module:function"),
    ],
)
def test_a_wrong_function_is_refused_before_any_work(package, name, message):
    with pytest.raises(InputError, match=message):
        check_gold(pa.table({"gold": [["1"]]}), name, "q.csv")


def test_a_functions_identity_covers_the_modules_that_it_imports(package):
    name = "marking.rules:near"
    first = function_identity(name)
    (package / "unused.py").write_text("x = 1\n")
    assert function_identity(name) == first
    (package / "limits.py").write_text("MARGIN = 2\n")
    assert function_identity(name) != first
    assert function_paths(name) == [package]
    assert (function_identity("math"), function_paths("math")) == ({}, [])


def test_a_file_never_gets_a_function_run():
    with pytest.raises(InputError, match=r"Pass --grader marking\.rules:near"):
        stored_grader(pa.table({"grader": ["marking.rules:near"]}))
    assert stored_grader(pa.table({"grader": ["a colleague"]})) is None


@pytest.mark.parametrize(
    ("golds", "grader"),
    [
        (["yes", "No", "true", "unknown"], "yesno"),
        (["yes", "no", "maybe"] * 5, "short"),
        (["A", "(C)", "B, D", "none of these"], "choice"),
        (["4", "7", "twelve"], "math"),
        (["4", "N/A", "", "Paris"], "short"),
        (['{"a": 1}', '["x", "y"]', "[1, 2, 3]", "oops"], "json"),
        (["[0, 1]", "[2, 5]"], "math"),
    ],
)
def test_one_odd_gold_answer_does_not_decide_the_grader(golds, grader):
    assert choose_grader(pa.table({"gold": [[gold] for gold in golds]})) == grader
