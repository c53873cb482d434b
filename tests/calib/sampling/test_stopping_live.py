from functools import partial

import pyarrow as pa
import pytest
from stand_in import reply

from calib.engines.protocol import EngineConfig, Sampling
from calib.engines.start import start_engine
from calib.questions.loading import QuestionSet
from calib.sampling.answers import Answerer
from calib.sampling.reasoning import ReasoningPrompt
from calib.sampling.rows import sample_rows
from calib.sampling.stopping import EVIDENCE, Stopping, savings
from calib.voting.stopping import Adaptive, DeepConf

QUESTIONS = [QuestionSet("set", "math", pa.table({"question_id": ["q"], "question": ["What?"]}))]
ANSWERER = Answerer(ReasoningPrompt().messages, Sampling(40, 1.0, token_confidence=True))


def draw(stopping, engine, stored=None):
    stored = pa.table({}) if stored is None else stored.select(["dataset", "question_id", *EVIDENCE])
    tasks = stopping.tasks(sample_rows("m", QUESTIONS, 1), stored)
    pieces = [rows for task in tasks for rows in stopping.sample(engine, task)]
    return pa.concat_tables(pieces).sort_by("sample") if pieces else None


@pytest.fixture
def served(server):
    engine = start_engine(EngineConfig("m", "openai", base_url=server.url))
    yield engine
    engine.close()


def test_equivalent_answers_stop_a_question_with_no_call_wasted(server, served):
    server.answer = lambda body: reply("\\boxed{0.5}" if body["seed"] % 2 else "\\boxed{\\frac{1}{2}}")
    drawn = draw(Stopping(ANSWERER, partial(Adaptive, 64), 8), served)
    assert drawn["sample"].to_pylist() == [0, 1, 2, 3] and len(server.calls) == 4
    assert savings([drawn[:1], drawn[1:]], 64) == {
        "budget": 64,
        "drawn": 4,
        "ended_early": 0,
        "aborted": 0,
        "tokens": 20,
        "estimated_tokens_without_rule": 320,
    }


def test_exact_answers_are_the_last_box_as_written(server, served):
    server.answer = lambda body: reply(f"\\boxed{{{'0.5' if body['seed'] % 2 else '1/2'}}}\nFinal answer: 7")
    drawn = draw(Stopping(ANSWERER, partial(Adaptive, 8), 8, exact_answers=True), served)
    assert set(drawn["answer"].to_pylist()) == {"0.5", "1/2"} and len(drawn) > 4


def test_a_rerun_draws_only_the_gaps_and_ends_in_the_same_place(server, served):
    server.answer = lambda body: reply(f"\\boxed{{{int(body['seed'] % 3 > 0)}}}")
    stopping = Stopping(ANSWERER, partial(Adaptive, 64), 8)
    whole = draw(stopping, served)
    assert 6 < len(whole) < 64
    rest = draw(stopping, served, whole.take([0, 1, 3]))
    assert rest["sample"].to_pylist() == [2, *range(4, len(whole))]
    assert draw(stopping, served, whole) is None


def test_deepconf_ends_unsure_traces_in_a_real_engine(tiny_model):
    engine = start_engine(EngineConfig(tiny_model, "transformers"))
    decode = engine.chat.tokenizer.decode
    # A random model boxes nothing, so its first token stands for its answer.
    engine.chat.tokenizer.decode = lambda ids: f"{decode(ids)} \\boxed{{{ids[0] if ids else 0}}}."
    drawn = draw(Stopping(ANSWERER, partial(DeepConf, 24, 50, 0.95, 8, 4), 4), engine).to_pylist()
    engine.close()
    ended = [row for row in drawn if row["finish_reason"] == "low_confidence"]
    assert ended and min(row["sample"] for row in ended) >= 8
    assert all(row["answer"] is None and len(row["token_confidence"]) < 40 for row in ended)


def test_the_prompt_takes_a_system_turn_examples_and_braces():
    prompt = ReasoningPrompt("Q: {question} {not a field}", "Be kind.", (("1+1", "2"),))
    assert [turn["content"] for turn in prompt.messages("{x}")] == [
        "Be kind.",
        "Q: 1+1 {not a field}",
        "2",
        "Q: {x} {not a field}",
    ]
