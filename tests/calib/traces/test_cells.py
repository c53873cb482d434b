import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from calib.traces import cells
from calib.traces.cells import TYPES, BadCell, typed


@pytest.mark.parametrize(
    ("name", "written", "meant"),
    [
        (
            "confidence",
            ["85%", "0,7", " .5 ", "12,5 %", "n/a", "NaN", None],
            [0.85, 0.7, 0.5, 0.125] + [None] * 3,
        ),
        ("confidence", ["Low", "medium", "HIGH"], [1 / 6, 1 / 2, 5 / 6]),
        ("confidence", pa.array([0.7, float("nan")], pa.float32()), [0.7, None]),
        ("correct", ["TRUE", "yes", "1", "False", "no", "0.0", "NA"], [True] * 3 + [False] * 3 + [None]),
        ("correct", [1.0, 0.0, float("nan")], [True, False, None]),
        ("num_tokens", ["1,234", "12.0", " 7"], [1234, 12, 7]),
        ("answer", ["007", "1/2", "None", "NA"], ["007", "1/2", "None", "NA"]),
        ("model", [" e\u0301 ", "é", " "], ["é", "é", None]),
        ("gold", ["007", "[0, 1]", '["a", "b"]', "['a' 'b']"], [["007"], ["[0, 1]"], ["a", "b"], ["a", "b"]]),
        ("gold", [33, None], [["33"], None]),
        ("gold", ["#DIV/0!", "NA", None, "NA"], [None, ["NA"], None, ["NA"]]),
        ("gold", [[1, 2]], [["1", "2"]]),
        ("token_confidence", ["[1.5, 2]", "[]"], [[1.5, 2.0], []]),
    ],
)
def test_cells_as_people_write_them(name, written, meant):
    column = typed(name, pa.array(written))
    assert (column.to_pylist(), column.type) == (meant, TYPES[name])


@pytest.mark.parametrize(
    ("name", "written", "cause"),
    [
        ("confidence", ["1", "7"], "--confidence-scale"),
        ("confidence", ["1", "-0.1"], "negative"),
        ("confidence", ["1", "about 0.9"], "not a number"),
        ("correct", [1.0, 0.5], "not a verdict"),
        ("correct", ["Pass", "Unsure", "FAIL", "Skipped"], "'Unsure' is not a verdict.*Likewise 'Skipped'$"),
        ("sample", ["1", "1.5"], "whole number"),
        ("answer", [None, {"a": 1}], "holds struct"),
        ("token_confidence", [[1.0], [1.0] * 4], "limit of 3"),
    ],
)
def test_what_cannot_be_read_is_refused_with_its_row(monkeypatch, name, written, cause):
    monkeypatch.setattr(cells, "MAX_TRACE_TOKENS", 3)
    with pytest.raises(BadCell, match=cause) as caught:
        typed(name, pa.array(written))
    assert caught.value.row == 1


def test_every_spelling_of_a_percentage_is_the_same_float():
    exact = [n / 100 for n in range(101)]
    assert typed("confidence", pa.array([f"{n}%" for n in range(101)])).to_pylist() == exact
    assert typed("confidence", pa.array(range(101)), 100).to_pylist() == exact
    assert typed("confidence", pa.array(["9", "50%"]), 9).to_pylist() == [1, 0.5]


@settings(derandomize=True, deadline=None, database=None, max_examples=400)
@given(st.sampled_from(sorted(TYPES)), st.text(st.sampled_from("0159.,-+e%[]'\" inaf\\"), max_size=8))
def test_any_cell_is_typed_or_refused(name, text):
    try:
        column = typed(name, pa.array([text]))
    except BadCell as error:
        assert error.row == 0
    else:
        assert column.type == TYPES[name]
        assert name != "confidence" or 0 <= (column[0].as_py() or 0) <= 1
