"""A policy on the confidence that the model states under our verbal prompt."""

from dataclasses import asdict

import numpy as np
import pyarrow as pa
import pytest
from serving import ask

import calib
from calib.engines.protocol import Sampling
from calib.models.identity import model_identity
from calib.sampling.options import verbal_answerer
from calib.verbal.prompts import PROMPTS

VERBAL = {
    "mode": "verbal",
    "prompt": asdict(PROMPTS["brief"]),
    "conversations": False,
    "computed": ["confidence"],
}


@pytest.fixture(scope="module")
def stated():
    random = np.random.default_rng(0)
    confidence = random.random(600)
    rows = pa.table({"confidence": confidence, "correct": random.random(600) < confidence})
    return calib.fit(rows, risk=0.3).policy


def test_a_model_of_our_own_answers_and_is_read_as_in_generate(served, stated, wordy_model):
    flags = "--model", wordy_model, "--engine", "transformers", "--fallback", "flag", "--max-tokens", 5
    client = served(*flags, policy=stated, fingerprints=model_identity("model", wordy_model), **VERBAL)
    engine, config = client.service.engine, client.service.plan.config
    asked = pa.table({"question_id": ["1"], "sample": [0], "question": ["Why?"]})
    (row,) = stated.apply(verbal_answerer(config, engine.chat, Sampling(5)).sample(engine, asked)).to_pylist()
    text, result = ask(client, "Why?", stream=True)
    assert (text, result["confidence"]) == (row["response"], pytest.approx(row["confidence"], abs=1e-4))


def test_a_server_states_it_in_the_same_reply(proxy, upstream, stated, monkeypatch):
    client = proxy(policy=stated, **VERBAL)
    upstream.texts = lambda body: "Answer: Paris\nConfidence: 95%"
    text, result = ask(client, "Where?")
    (expected,) = stated.confidence(pa.table({"confidence": [0.95]}))
    assert (text, result["confidence"], len(upstream.calls)) == ("Paris", pytest.approx(expected), 1)
    monkeypatch.setattr(type(stated), "apply", lambda *_: 1 / 0)
    assert ask(client, "Where?")[1]["decision"] == "abstain"  # the stated 95% is not the policy's
