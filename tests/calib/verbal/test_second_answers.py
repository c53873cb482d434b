from functools import partial

import pyarrow as pa

from calib.verbal.routing import route
from calib.verbal.second_answers import SecondAnswers


def test_a_failed_request_keeps_the_first_answer_and_a_failed_verdict_is_no_label():
    first = {"model": "weak", "dataset": "d", "sample": 0, "gold": ["a"], "response": "b", "correct": False}
    rows = [{**first, "question_id": name, "question": name, "confidence": 0.1} for name in "123"]
    everything = partial(route, threshold=0.5, budget=None, baseline=False, seed=0)
    second = SecondAnswers(pa.Table.from_pylist(rows), lambda question, response: question, everything, None)
    assert list(second.guessed_graders) == ["d"]
    outcomes = [("a", True, "ok"), (None, None, "engine_error"), ("c", None, "grader_error")]
    answers = {
        request["request_id"]: {"response": text, "answer": text, "correct": correct, "status": status}
        | {"num_tokens": 1, "finish_reason": "stop"}
        for request, (text, correct, status) in zip(
            second.requests("strong").to_pylist(), outcomes, strict=True
        )
    }
    merged = second.merged(answers, "strong").to_pydict()
    assert merged["response"] == ["a", "b", "c"]
    assert merged["answered_by"] == ["strong", "weak", "strong"]
    assert merged["correct"] == [True, False, None]
    assert merged["confidence"] == [None, 0.1, None]
    (result,) = second.results(answers, [])
    assert (result["n"], result["ungraded"], result["accuracy"]) == (1, 2, 1.0)
