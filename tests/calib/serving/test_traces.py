"""What is stored with --out."""

import openai
import pytest
from serving import SURE, UNSURE, ask

from calib.policy.labelled import read_labelled
from calib.serving import traces
from calib.serving.calls import Feedback
from calib.storage import Location
from calib.traces.readers import read_traces
from calib.verbal.answers import read_answers


def test_a_verdict_labels_only_the_text_that_it_is_about(proxy, tmp_path, monkeypatch):
    monkeypatch.setattr(traces, "PIECE_BYTES", 1)
    folder = tmp_path / "served"
    client = proxy("--out", folder)

    def tell(reply, **verdicts):
        client.post("feedback", body={"id": reply["id"], **verdicts}, cast_to=object)

    sure, unsure, withheld = (ask(client, f"{value}")[1] for value in (SURE, UNSURE, UNSURE))
    tell(sure, correct=True)
    tell(unsure, correct=False)
    hot, failed = ask(client, "Hot?", temperature=1)[1], ask(client, "no logprobs")[1]
    tell(withheld, withheld_correct=True, gold="Paris")
    with pytest.raises(openai.NotFoundError):
        tell({"id": sure["id"] + "0"}, correct=True)
    with pytest.raises(openai.BadRequestError, match="corect"):
        tell(sure, corect=True)
    assert traces.ServedTraces(Location.of(folder)).attach(
        Feedback(hot["id"], correct=False)
    )  # after a restart

    rows = {row["question_id"]: row for row in read_traces([str(folder)]).to_pylist()}
    names = "correct", "served_correct", "gold", "confidence", "signal_perplexity"
    assert [
        [rows[reply["id"]][name] for name in names] for reply in (sure, unsure, withheld, hot, failed)
    ] == [
        [True, True, None, sure["confidence"], pytest.approx(SURE)],
        [None, False, None, unsure["confidence"], UNSURE],
        [True, None, ["Paris"], withheld["confidence"], UNSURE],
        [False, False, None, None, None],
        [None] * 5,
    ]
    assert (rows[unsure["id"]]["response"], rows[hot["id"]]["outside"]) == ("It is Paris", ["temperature"])
    assert len((Location.of(folder) / "traces").files()) == 2
    assert read_answers([str(folder)])["left_out"].null_count == 3  # as `train` reads it
    assert read_labelled([str(folder)]).having(["signal_perplexity"]).sum() == 2  # and `fit`


def test_rows_that_cannot_be_written_wait_for_the_next_save(proxy, tmp_path):
    client = proxy("--out", tmp_path / "served")
    reply = ask(client, "?")[1]
    (tmp_path / "served").write_text("in the way")
    with pytest.raises(OSError):
        client.service.recorder.save()
    (tmp_path / "served").unlink()
    client.service.recorder.save()
    assert read_traces([str(tmp_path / "served")])["question_id"].to_pylist() == [reply["id"]]
