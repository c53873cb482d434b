import subprocess
import sys

import pyarrow as pa
import pytest
from answers import simulated

import calib
from calib.errors import InputError


def test_importing_calib_loads_nothing_and_using_it_loads_no_ray():
    code = (
        "import sys, calib; assert not {'numpy', 'pyarrow'} & set(sys.modules);"
        "calib.fit, calib.evaluate, calib.vote; assert not {'ray', 'torch', 'sklearn'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_rows_come_back_in_order_as_the_same_kind_of_table():
    from datasets import Dataset

    rows = simulated(300)[::-1]
    result = calib.fit(rows)
    expected = result.policy.confidence(rows).tolist()
    frame = rows.to_pandas().set_axis([7] * 300)
    for table in (rows, frame, Dataset(rows[::-1]).select(range(299, -1, -1))):
        scored = result.apply(table)
        assert type(scored) is type(table) and type(calib.evaluate(scored).table) is type(table)
        assert pa.array(list(scored["confidence"])).to_pylist() == expected
    assert result.apply(frame)[frame.columns].equals(frame) and "confidence" not in frame


def test_columns_of_one_table_are_compared_and_shown_as_text():
    frame = simulated(400).to_pandas().assign(**{"<judge>": lambda rows: 10 * rows["chance"], "flat": 0.9})
    result = calib.evaluate(frame, confidence=["flat", "<judge>=10"])
    assert result.table["scorer"].tolist() == ["flat", "<judge>"]
    assert "<judge> is better than flat" in repr(result)
    page = result._repr_html_()
    assert "<table>" in page and "<img" in page and "<judge>" not in page
    with pytest.raises(InputError, match="--confidence <judge>=TOP"):
        calib.evaluate(frame, confidence=["flat", "<judge>"])


def test_a_vote_gives_a_row_for_each_question_in_order():
    samples = {"question": ["z?", "a?", "z?", "a?", "z?", "a?"], "pred": ["7", "1", "7", "2", "8", "2"]}
    frame = pa.table(samples).to_pandas()
    voted = calib.vote(frame, column={"answer": "pred"}, exact_answers=True)
    assert voted[["question", "answer"]].to_numpy().tolist() == [["z?", "7"], ["a?", "2"]]
    result = calib.vote(frame, column={"answer": "pred"}, exact_answers=True, report=True)
    assert result.table.equals(voted) and "<h3>" in result._repr_html_()
