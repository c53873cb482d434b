import pyarrow as pa

from calib.traces.files import concat
from calib.traces.scorers import Scorer, name_scorers, wording_of

ROWS = pa.table({"model": ["m", "m"], "confidence": [0.5, None]})


def test_names_are_short_and_grow_only_where_they_collide():
    folders = ["/runs/seed0/tuned/adapter", "/runs/seed1/tuned/adapter", "/runs/other/adapter", None]
    rows = concat([Scorer(folder).attribute(ROWS[:1]) for folder in folders])
    assert rows["scorer"].to_pylist() == ["adapter tuned", "adapter tuned", "adapter other", "base"]
    named = name_scorers(rows)["scorer"].to_pylist()
    assert named == ["adapter tuned (seed0)", "adapter tuned (seed1)", "adapter other", "base"]


def test_a_missing_confidence_is_recorded_and_hides_no_failure():
    assert Scorer().attribute(ROWS)["status"].to_pylist() == ["ok", "no_confidence"]
    failed = ROWS.append_column("status", [["no_confidence", "engine_error"]])
    assert Scorer().attribute(failed)["status"].to_pylist() == ["ok", "engine_error"]


def test_rows_stored_by_the_last_release_keep_their_scorer_beside_new_ones():
    new = Scorer("/runs/a/adapter", wording="words").attribute(ROWS)
    old = pa.table({"scorer": ["adapter a, words text"], "adapter": ["/runs/a/adapter"]})
    assert name_scorers(concat([old, new]))["scorer"].unique().to_pylist() == ["adapter a, words text"]
    assert [wording_of(rows) for rows in (old, new, Scorer().attribute(ROWS))] == ["words", "words", None]
