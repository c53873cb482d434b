import json

import pyarrow as pa

from calib.sts.decoding import Decoding
from calib.sts.pairing import check_pair
from calib.sts.prompting import preview_prompt
from calib.sts.speculator import Speculator
from calib.traces.files import concat


def test_the_target_sees_every_turn_and_the_passage_as_a_dry_run_shows_them(tiny_model):
    turns = [("user", "Hi there"), ("assistant", "Hello!"), ("user", "How long?")]
    messages = [{"role": role, "content": content} for role, content in turns]
    rows = pa.table(
        {
            "question_id": ["none", "chat", "blank"],
            "question": [None, "How long?", " "],
            "context": [None, "Returns take 30 days.", None],
            "messages": [None, messages, None],
        }
    )
    pair = check_pair(tiny_model, tiny_model, 2)
    speculator, seen = Speculator(pair, Decoding(max_tokens=2)), []
    speculator.decoder.target.register_forward_pre_hook(
        lambda _, __, inputs: seen.append(inputs["input_ids"][0]), with_kwargs=True
    )
    traces = concat(list(speculator(rows))).sort_by("question_id")
    assert traces["status"].to_pylist() == ["bad_row", "ok", "bad_row"]
    shown = preview_prompt(pair, rows)["prompt"]
    assert speculator.chat.tokenizer.decode(seen[0]) == shown
    assert all(text in shown for text in ("Hi there", "Hello!", "Returns take 30 days.\n\nHow long?"))


def test_a_gemma_4_pair_answers_questions_as_deepspec_does(data):
    folder = data / "sts/dspark-gemma4-tiny"
    cases = [json.loads(line) for line in (folder / "expected_greedy.jsonl").read_text().splitlines()]
    rows = pa.table({"question_id": range(len(cases)), "question": [case["question"] for case in cases]})
    pair = check_pair(str(folder / "target"), str(folder / "draft"))
    speculator = Speculator(pair, Decoding(max_tokens=64, temperature=0, batch_size=3))
    traces = concat(list(speculator(rows))).sort_by("question_id")
    assert traces["output_ids"].to_pylist() == [case["output_ids"] for case in cases]
