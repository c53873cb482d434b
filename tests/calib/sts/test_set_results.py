import pyarrow as pa
import pytest

from calib.storage import Location
from calib.sts.calibration import Calibration
from calib.sts.record_files import read_records
from calib.sts.rounds import ROUNDS, TOP_LOG_ODDS
from calib.sts.set_results import set_results


def piece(dataset, question_id, logits):
    """An answer of one round with these logits, and one round that was cut to nothing."""
    rounds = logits and [
        {"draft": [5] * len(logits), "logits": logits, "accepted": 1, "gained": 2},
        {"draft": [], "logits": [], "accepted": 0, "gained": 1},
    ]
    columns = {"dataset": [dataset], "question_id": [question_id], "rounds": pa.array([rounds], ROUNDS)}
    tops = logits and [[2 * logit for logit in logits], []]
    return pa.table(columns | {"top_log_odds": pa.array([tops], TOP_LOG_ODDS)})


def test_pieces_in_any_order_and_of_any_release_give_each_sets_records(tmp_path):
    released = piece("mixed", "a", [7, 8]).drop_columns("top_log_odds")
    pieces = [released, piece("new", "b", [3]), piece("mixed", "b", [9]), piece("new", "a", [1, 2])]
    pieces += [piece("new", "c", None), piece("failed", "a", None)]
    results = set_results(iter(pieces), Location.of(tmp_path), calibration=None, threshold=0, bins=10)
    new, mixed = (read_records([str(tmp_path / name)]) for name in ("new", "mixed"))
    assert (new.logits.T.tolist(), new.top_log_odds.T.tolist()) == ([[1, 2], [3, 0]], [[2, 4], [6, 0]])
    assert (mixed.logits.T.tolist(), mixed.top_log_odds) == ([[7, 8], [9, 0]], None)
    assert results["new"].answers == 3
    assert list(vars(results["new"].acceptance).values()) == [4, 1.5, 0.75, 6 / 7]
    assert results["failed"].score is None and "no answer got as far" in results["failed"].note


@pytest.mark.parametrize(("calibration", "threshold"), [(Calibration.identity(2), 0), (None, 0.5)])
def test_a_run_that_cuts_or_calibrates_writes_no_records(tmp_path, calibration, threshold):
    pieces, folder = [piece("chat", "a", [1, 2])], Location.of(tmp_path)
    [result] = set_results(pieces, folder, calibration=calibration, threshold=threshold, bins=10).values()
    assert result.note.startswith("No records") and not list(tmp_path.iterdir())
