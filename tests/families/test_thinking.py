"""Models that think first, made to write what trained ones do."""

import json
import shutil
from dataclasses import replace

import pyarrow as pa
import pytest
from families import templates

from calib.engines.protocol import Sampling
from calib.estimators.prompt import AnswerPrompt
from calib.models.chat import Chat
from calib.models.loading import load_tokenizer
from calib.models.thoughts import FORMATS, is_answered, split_thinking, without_marks
from calib.questions.query import Query
from calib.sampling.options import confidence_reader, verbal_answerer
from calib.storage import Location
from calib.verbal.elicitation import ELICITATION_FILE, load_elicitation
from calib.verbal.rows import encode_row

ROW = pa.Table.from_pylist([{"model": "m", "question": "Where?", "question_id": "1", "sample": 0}])
THOUGHT = "Lyon?\nConfidence: 10%\nQuestion: or Paris?"
# What each model writes around its thought, and what its template has written before that.
MARKS = {
    "qwen3": ("", "<think>\n", "\n</think>\n\n"),
    "r1-distill": ("<think>\n", "", "\n</think>\n\n"),
    "gpt-oss": ("", "<|channel|>analysis<|message|>", "<|end|><|start|>assistant<|channel|>final<|message|>"),
}
ROOMY = Sampling(30, thinking_tokens=100)

thinkers = pytest.mark.parametrize("name", MARKS)


@thinkers
def test_the_answer_and_its_confidence_follow_the_thinking(family_engine, saying, monkeypatch, name):
    config, engine = family_engine(name)
    chat, (opened, opening, closing) = engine.chat, MARKS[name]
    read, reading = [], engine.read
    monkeypatch.setattr(
        engine, "read", lambda asked: read.extend(one.tokens for one in asked) or reading(asked)
    )
    reply = f"{opening}{THOUGHT}{closing}Answer: Paris\n**Confidence:** 90%\nQuestion: And?"
    with saying(engine, reply):
        answered = verbal_answerer(config, chat, ROOMY).sample(engine, ROW)
        stated = verbal_answerer(config, chat, ROOMY, wording="percent").sample(engine, ROW)
    (row,) = answered.to_pylist()
    assert row["response"] == f"{opened}{opening}{THOUGHT}{closing}Paris"
    assert (row["status"], row["finish_reason"]) == ("ok", "stop")
    assert ROOMY.max_tokens < row["num_tokens"] < len(chat.tokenizer.encode(reply))
    assert stated["confidence"].to_pylist() == [0.9]

    reader = confidence_reader(config, chat)
    prompt = chat.render(reader.elicitation.messages("Where?"))
    expected = f"{prompt}{opening}{THOUGHT}{closing}Answer: Paris\nConfidence:"
    assert chat.tokenizer.decode(read[0]).rstrip() == expected
    reader.read(engine, answered)
    trained = encode_row(chat, reader.elicitation, Query("Where?"), row["response"], True)
    assert read[0] == read[-1] == trained.tokens

    prompt = AnswerPrompt.of(answerer := verbal_answerer(config, chat, ROOMY), {})
    reading, pieces = prompt.reading(chat, Query("Where?"), row["response"])
    assert "".join(pieces) == f"{opening}{THOUGHT}{closing}Answer: Paris"
    assert reading.tokens[: reading.measured.start] == chat.encode(answerer.request(Query("Where?")).messages)


@thinkers
@pytest.mark.parametrize("wording", [None, "percent"])
def test_thinking_that_is_cut_off_gives_no_confidence(family_engine, saying, name, wording):
    config, engine = family_engine(name)
    with saying(engine, MARKS[name][1] + THOUGHT * 3):
        answered = verbal_answerer(config, engine.chat, Sampling(45), wording=wording).sample(engine, ROW)
    (row,) = answered.to_pylist()
    assert (row["finish_reason"], row["confidence"], row["status"]) == ("length", None, "no_confidence")
    assert "Confidence: 10%" in row["response"]


def test_a_model_that_does_not_think_gets_no_more_room_and_stops_at_the_cue(family_engine, saying):
    config, engine = family_engine("qwen2.5")
    answerer = verbal_answerer(config, engine.chat, ROOMY)
    with saying(engine, " la" * 200):
        assert answerer.sample(engine, ROW)["num_tokens"].to_pylist() == [ROOMY.max_tokens]
    with saying(engine, " Paris\nConfidence: 9 and so on"):
        assert answerer.sample(engine, ROW)["response"].to_pylist() == ["Paris"]


def test_another_model_s_thinking_is_shown_in_the_scorer_s_own_marks(family_engine):
    chat, (_, opening, closing) = family_engine("qwen3")[1].chat, MARKS["gpt-oss"]
    shown = load_elicitation(chat).preview(
        chat, {"question": "Where?", "response": f"{opening}Hm.{closing}Rome"}
    )
    assert shown.endswith("assistant\n<think>\nHm.\n</think>\n\nAnswer: Rome\nConfidence:")


@pytest.mark.parametrize(
    ("template", "arguments", "ending"),
    [
        (templates.MAGISTRAL, {}, "[/INST][THINK]Hm.[/THINK]A"),
        (templates.QWEN3, {"enable_thinking": False}, "assistant\n<think>\n\n</think>\n\nA"),
        (templates.QWEN2, {}, "assistant\nA"),  # though its vocabulary has the marks
        (templates.QWEN2 + "{{ 'Close with </think>.' if thinking }}", {}, "assistant\nA"),
        (templates.QWEN2 + "<think>", {}, "assistant\n<think>\nHm.\n</think>\n\nA"),
    ],
)
def test_the_template_says_whether_a_model_thinks(family_folder, template, arguments, ending):
    tokenizer = load_tokenizer(family_folder("qwen3"))
    tokenizer.chat_template = template
    assert Chat(tokenizer, arguments).render([{"role": "user", "content": "?"}], "A", "Hm.").endswith(ending)


@pytest.mark.parametrize("form", FORMATS)
def test_what_is_written_in_any_format_is_read_back(form):
    written = form.after("", "Hm.")
    thinking, answer = split_thinking(f"{written}Paris")
    assert (without_marks(thinking), answer) == ("Hm.", "Paris")
    assert not is_answered(written) and not is_answered(f"{form.opening}Hm.")


def test_reasons_that_follow_an_answer_do_not_hide_it():
    reply = "Paris <reasoning>It is the capital.</reasoning>"
    assert split_thinking(reply) == ("", reply) and is_answered(reply)


def test_an_adapter_trained_without_thinking_is_still_asked_that_way(family_engine, tmp_path):
    config, engine = family_engine("qwen3")
    chat, folder = engine.chat, shutil.copytree(config.model, tmp_path / "merged")
    load_elicitation(chat).save(Location.of(folder))
    assert load_elicitation(chat, str(folder)).thinks
    stored = json.loads((folder / ELICITATION_FILE).read_text())
    del stored["thinks"]
    (folder / ELICITATION_FILE).write_text(json.dumps(stored))
    answerer = verbal_answerer(replace(config, model=str(folder)), chat, ROOMY)
    row = {"question": "Where?", "response": "Paris"}
    assert answerer.preview(chat, row).endswith("assistant\nAnswer:")
    assert answerer.reader.elicitation.preview(chat, row).endswith("assistant\nAnswer: Paris\nConfidence:")
