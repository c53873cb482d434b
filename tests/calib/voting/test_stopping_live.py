from concurrent.futures import Future

import numpy as np
import pyarrow as pa
import pytest
from stand_in import reply

from calib.engines.protocol import Completion, EngineConfig, Sampling
from calib.engines.seeds import request_seed
from calib.engines.start import start_engine
from calib.errors import InputError
from calib.sampling.answers import Answerer
from calib.sampling.reasoning import ReasoningPrompt
from calib.sampling.stopping import Stopping, engine_for, savings
from calib.traces.schema import with_columns
from calib.voting.replay import Replayer
from calib.voting.stopping import RuleOptions

QUESTIONS = pa.table({"dataset": ["set"], "question_id": ["q"], "question": ["What?"], "grader": ["math"]})
ANSWERER = Answerer(ReasoningPrompt().messages, Sampling(40, 1.0, token_confidence=True))
NOTHING = pa.table({})


class Lockstep:
    """An engine whose running traces each write one token a tick, which a real one cannot be held to."""

    def __init__(self, traces):
        self.traces = {request_seed(0, "q", sample): trace for sample, trace in enumerate(traces)}
        self.running, self.clock = {}, 0

    def submit(self, requests):
        started = {Future(): (self.clock, *self.traces[request.seed]) for request in requests}
        self.running |= started
        return list(started)

    def abort(self, futures):
        for future in futures:
            start, answer, _ = self.running.pop(future)
            future.set_result(Completion(f"\\boxed{{{answer}}}", self.clock - start, 1, "aborted"))

    def wait(self, futures, **_):
        if not any(future.done() for future in futures):
            self.clock = min(start + tokens for start, _, tokens in self.running.values())
            future = next(f for f, (start, _, tokens) in self.running.items() if start + tokens == self.clock)
            _, answer, tokens = self.running.pop(future)
            future.set_result(Completion(f"\\boxed{{{answer}}}", tokens, 1, "stop"))


def stop(rule, samples, **options):
    return Stopping.from_options(ANSWERER, stop=rule, samples=samples, **options)


def draw(stopping, engine, stored=NOTHING):
    task = stopping.unsettled(QUESTIONS, stored)
    if not len(task):
        return None
    return pa.concat_tables(stopping.sample(engine, task), promote_options="default").sort_by("sample")


@pytest.fixture(scope="module")
def real_engine(tiny_model):
    engine = start_engine(EngineConfig(tiny_model, "transformers"))
    yield engine
    engine.close()


@pytest.fixture
def served(server):
    engine = start_engine(EngineConfig("m", "openai", base_url=server.url))
    yield engine
    engine.close()


def test_equivalent_answers_stop_a_question_with_no_call_wasted(server, served):
    server.answer = lambda body: reply("\\boxed{0.5}" if body["seed"] % 2 else "\\boxed{\\frac{1}{2}}")
    drawn = draw(stop("adaptive", 64), served)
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
    drawn = draw(stop("adaptive", 8, exact_answers=True), served)
    assert set(drawn["answer"].to_pylist()) == {"0.5", "1/2"} and len(drawn) > 4


def test_a_rerun_draws_only_the_gaps_and_ends_in_the_same_place(server, served):
    server.answer = lambda body: reply(f"\\boxed{{{int(body['seed'] % 3 > 0)}}}")
    stopping = stop("adaptive", 64)
    whole = draw(stopping, served)
    assert 6 < len(whole) < 64
    rest = draw(stopping, served, whole.take([0, 1, 3]))
    assert rest["sample"].to_pylist() == [2, *range(4, len(whole))]
    assert draw(stopping, served, whole) is None


@pytest.mark.parametrize("rule", ["race", "adaptive"])
@pytest.mark.parametrize("seed", range(8))
def test_live_and_replayed_rules_make_the_same_decisions(sets_of, monkeypatch, rule, seed):
    rng = np.random.default_rng(seed)
    answers = rng.choice(["1", "2/2", "1 km", "2", ""], 24, p=[0.3, 0.2, 0.1, 0.3, 0.1]).tolist()
    traces = list(zip(answers, rng.integers(1, 30, 24).tolist(), strict=True))
    engine, options = Lockstep(traces), {"consensus": 0.9, "lanes": 1 + seed}
    monkeypatch.setattr("calib.sampling.stopping.wait", engine.wait)
    live = draw(stop(rule, 24, **options), engine)
    (sample_set,) = sets_of([{"answer": answer, "num_tokens": tokens} for answer, tokens in traces])
    replay = Replayer(sample_set).replay(RuleOptions(rule, **options), [24])
    spent = len(live), sum(live["num_tokens"].to_pylist()), engine.clock
    assert spent == (replay.samples.item(), replay.tokens.item(), replay.latency.item())
    assert draw(stop(rule, 24, **options), None, live) is None


def test_a_race_resumes_from_any_pieces_and_a_late_trace_does_not_reopen_it(monkeypatch):
    engine, race = Lockstep([("1", 5)] * 3 + [("2", 5)] * 9), stop("race", 12, consensus=0.9, lanes=2)
    monkeypatch.setattr("calib.sampling.stopping.wait", engine.wait)
    stored = pa.table({"sample": [1, 3], "answer": ["1", "2"], "finish_order": [1, 9]})
    stored = with_columns(stored, dataset=["set"] * 2, question_id=["q"] * 2)
    assert draw(race, engine, stored[:1])["sample"].to_pylist() == [0, 2, 3]
    questions = race.unsettled(QUESTIONS, stored)
    assert len(questions["stored"][0]) == 2
    assert not race.unsettled(
        questions, with_columns(stored, sample=[0, 2], answer=["1"] * 2, finish_order=[0, 2])
    )


def test_part_of_a_races_traces_does_not_settle_it():
    questions, race = QUESTIONS, stop("race", 12, consensus=0.85)
    stored = pa.table({"sample": [0, 2, 1], "answer": ["1", "1", "2"], "finish_order": [0, 2, 1]})
    stored = with_columns(stored, dataset=["set"] * 3, question_id=["q"] * 3)
    assert len(race.unsettled(race.unsettled(questions, stored[:2]), stored[2:])) == 1


def test_a_race_aborts_the_rest_in_a_real_engine(real_engine, monkeypatch):
    monkeypatch.setattr(real_engine.chat.tokenizer, "decode", lambda ids: "\\boxed{7}")
    monkeypatch.setattr(real_engine, "end_tokens", set(range(3)))  # so that a random model's lengths vary
    answerer = Answerer(ANSWERER.messages, Sampling(400, 1.0))
    drawn = draw(Stopping.from_options(answerer, stop="race", samples=64, consensus=0.85), real_engine)
    aborted = [row for row in drawn.to_pylist() if row["finish_reason"] == "aborted"]
    assert aborted and len(drawn) <= 9 and savings([drawn], 64)["aborted"] == len(aborted)
    assert not any(row["answer"] for row in aborted) and any(row["num_tokens"] for row in aborted)
    assert real_engine.progress().in_flight == 0


@pytest.mark.parametrize("rule", ["race", "deepconf"])
def test_a_server_is_refused_for_rules_that_end_traces(rule):
    config = EngineConfig("m", "openai")
    assert engine_for(config, "adaptive") == config
    with pytest.raises(InputError, match=f"--stop {rule} needs an engine that can"):
        engine_for(config, rule)


def test_deepconf_ends_unsure_traces_in_a_real_engine(real_engine, monkeypatch):
    tokenizer, decode = real_engine.chat.tokenizer, real_engine.chat.tokenizer.decode
    # A random model boxes nothing, so its first token stands for its answer.
    monkeypatch.setattr(tokenizer, "decode", lambda ids: f"{decode(ids)} \\boxed{{{ids[0] if ids else 0}}}.")
    drawn = draw(stop("deepconf", 24, keep_pct=50, warm_up=8, window=4), real_engine).to_pylist()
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
