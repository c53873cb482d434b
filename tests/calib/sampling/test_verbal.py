"""Verbal answers and confidences, in process."""

import shutil
from contextlib import closing
from dataclasses import asdict
from functools import partial

import pyarrow as pa
import pytest
from stand_in import failure, reply

from calib.engines.protocol import THINKING_TOKENS, EngineConfig, Sampling
from calib.engines.start import start_engine
from calib.errors import InputError
from calib.grading.grader import Grader
from calib.models.chat import Chat
from calib.models.loading import load_tokenizer
from calib.sampling.options import confidence_reader, load_chat, second_answerer, verbal_answerer
from calib.sampling.preview import first_prompt
from calib.storage import Location
from calib.traces.schema import FAILED, write_parquet
from calib.verbal.elicitation import load_elicitation
from calib.verbal.prompts import PROMPTS, revision_query, same_query
from calib.verbal.routing import route
from calib.verbal.second_answers import SecondAnswerer, SecondAnswers
from rayjobs.settings.loading import build_settings
from rayjobs.stages.prompting import first_answerer

CHAT = [
    {"role": "user", "content": "Hi there"},
    {"role": "assistant", "content": "Hello!"},
    {"role": "user", "content": "How long?"},
]
SEEN = [*CHAT[:2], {"role": "user", "content": "Returns: 30 days.\n\nHow long?"}]
ASKED = {
    "model": "m",
    "dataset": "d",
    "sample": 0,
    "question": "How long?",
    "gold": ["30 days"],
    "messages": None,
}
PLAIN = ASKED | {"question_id": "plain", "context": "Returns: 30 days."}
CONVERSATION = PLAIN | {"question_id": "chat", "messages": CHAT}


def table(*rows):
    return pa.Table.from_pylist(list(rows))


def running(config):
    return closing(start_engine(config))


def sent(server):
    return [body["messages"] for *_, body in server.calls]


@pytest.fixture
def remote(server):
    return EngineConfig("m", "openai", base_url=server.url, max_batch=1, engine_args={"max_retries": 0})


@pytest.fixture
def merged(tiny_model, tmp_path):
    folder = shutil.copytree(tiny_model, tmp_path / "tuned" / "merged")
    chat = Chat(load_tokenizer(tiny_model))
    load_elicitation(chat, prompt="explained", readout="stated").save(Location.of(folder))
    return EngineConfig(str(folder), "transformers", max_batch=1)


def test_an_answer_too_long_to_score_fails_and_a_longer_context_mends_it(tiny_model):
    rows = table(*(PLAIN | {"response": text, "correct": True, "note": "kept"} for text in ("7", "x" * 600)))
    for max_length, statuses in ((800, ["ok", "prompt_too_long"]), (None, ["ok", "ok"])):
        config = EngineConfig(tiny_model, "transformers", max_length=max_length)
        with running(config) as engine:
            rows = confidence_reader(config, engine.chat).read(engine, rows)
        assert rows["status"].to_pylist() == statuses and rows["note"].to_pylist() == ["kept"] * 2
        for row in rows.to_pylist():
            assert (row["status"] in FAILED) == (row["confidence"] is None) == ("800" in (row["error"] or ""))


def test_an_answer_that_leaves_no_room_for_its_confidence_fails_and_keeps_its_label(tiny_model):
    config = EngineConfig(tiny_model, "transformers", max_length=64)
    with running(config) as engine:
        answerer = verbal_answerer(config, engine.chat, Sampling(2))
        rows = answerer.sample(engine, table(CONVERSATION))
    (row,) = Grader("short").grade(rows).to_pylist()
    assert (row["status"], row["confidence"], row["correct"]) == ("prompt_too_long", None, False)
    assert row["response"] and "the model takes 64" in row["error"]


def test_the_passage_and_earlier_turns_change_a_confidence(tiny_model):
    changes = ({}, {"context": "Returns: 7 days."}, {"messages": CHAT}, {"messages": CHAT[1:]})
    rows = table(*(PLAIN | {"response": "30 days"} | change for change in changes))
    config = EngineConfig(tiny_model, "transformers")
    with running(config) as engine:
        scored = confidence_reader(config, engine.chat).read(engine, rows)
    assert len(set(scored["confidence"].drop_null().to_pylist())) == 4


def test_a_server_answers_a_conversation_as_it_stands_and_states_its_confidence_in_a_further_turn(
    server, remote
):
    answer = "30 days.\nQuestion: anything else?"
    server.answer = lambda body: reply("Confidence: 80%" if len(body["messages"]) > 4 else answer)
    answerer = verbal_answerer(remote, None, Sampling(50), system_prompt="Be kind.")
    seen = [{"role": "system", "content": "Be kind."}, *SEEN]
    assert first_prompt(answerer, load_chat(remote), table(CONVERSATION))["prompt"] == seen
    with running(remote) as engine:
        (row,) = answerer.sample(engine, table(CONVERSATION)).to_pylist()
        first, further = sent(server)
        server.answer = lambda body: failure(500) if len(body["messages"]) > 4 else reply(answer)
        (failed,) = answerer.sample(engine, table(CONVERSATION)).to_pylist()
    assert (row["response"], row["confidence"], row["messages"]) == (answer, 0.8, CHAT)
    assert first == seen and further[:-1] == [*seen, {"role": "assistant", "content": answer}]
    assert (failed["status"], failed["confidence"]) == ("engine_error", None)


@pytest.mark.parametrize("rephrase", [revision_query, same_query])
def test_a_second_answer_is_asked_with_every_turn_and_the_passage(server, remote, rephrase):
    first = {"response": "<think>Musing.</think>A week", "correct": False, "confidence": 0.1}
    everything = partial(route, threshold=1, budget=None, baseline=False, seed=0)
    requests = SecondAnswers(
        table(CONVERSATION | first, PLAIN | first), rephrase, everything, "short"
    ).requests("m")
    server.answer = lambda body: reply("30 days")
    with running(remote) as engine:
        answerer = SecondAnswerer(second_answerer(remote, None, Sampling(9), [], "brief", 0))
        answered = answerer.sample(engine, requests)
    conversation, plain = sent(server)
    assert conversation[:3] == SEEN and plain[-1]["content"].startswith(f"Question: {SEEN[-1]['content']}")
    for messages in (conversation, plain):
        assert ("A week" in str(messages)) == (rephrase is revision_query) and "Musing" not in str(messages)
    assert answered.select(["question", "messages", "response"]).to_pylist() == [
        {"question": "How long?", "messages": messages, "response": "30 days"} for messages in (CHAT, None)
    ]


@pytest.mark.parametrize(("given", "room"), [({}, THINKING_TOKENS), ({"max_tokens": 400}, 0)])
def test_thinking_gets_room_unless_the_user_set_the_limit(remote, given, room):
    settings = build_settings("generate", {"model": "m", "dataset": ["arithmetic"], **given})
    sampling = first_answerer(settings, remote, None)[0].sampling
    assert (sampling.max_tokens, sampling.thinking_tokens) == (400, room)


def test_a_merged_model_is_asked_as_it_was_trained_and_named_for_its_run(merged):
    with running(merged) as engine:
        answerer = verbal_answerer(merged, engine.chat, Sampling(1), wording="words")
        rows = answerer.sample(engine, table(PLAIN | {"model": merged.model}))
    assert (answerer.prompt, answerer.reader.elicitation.readout) == (PROMPTS["explained"], "stated")
    assert answerer.reader.scorer.name(merged.model) == "merged tuned"
    assert rows["scorer"].to_pylist() == ["merged tuned, words text"]


def test_scorers_that_differ_differ_in_name(tiny_model):
    config = EngineConfig(tiny_model, "transformers")

    def name(answering_model, **flags):
        return confidence_reader(config, load_chat(config), **flags).scorer.name(answering_model)

    assert name(f"{tiny_model}/") == "base"
    assert name("gpt-4o") == f"base, model {tiny_model}"
    assert name(tiny_model, scale="digit", prompt="explained") == "base, prompt explained, scale digit"


def test_answers_are_redone_under_the_prompt_that_gave_them(merged, tmp_path):
    def run(name, **config):
        folder = Location.of(tmp_path / name)
        write_parquet(pa.table({"confidence": [0.5]}), folder / "traces/0.parquet")
        (folder / "config.json").write_json(config)
        (folder / "summary.json").write_json({})
        return str(folder)

    def prompt(*inputs, given=None):
        return second_answerer(merged, None, Sampling(1), list(inputs), given, 0).prompt

    first, other = (run(n, resolved={"prompt_text": asdict(PROMPTS[n])}) for n in ("final-answer", "brief"))
    scored = run("scored", settings={"inputs": [first]})
    (tmp_path / "a.csv").write_text("question,response,correct\nWhy?,So,1\n")
    assert prompt(first) == prompt(scored) == PROMPTS["final-answer"]
    assert prompt(str(tmp_path / "a.csv")) == PROMPTS["explained"]
    assert prompt(first, other, given="brief") == PROMPTS["brief"]
    with pytest.raises(InputError, match="different prompts"):
        prompt(first, other)
