"""How well each signal ranks answers, and how good the policy is that `fit` makes of them."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

import calib
from benchmarks.answering import SMALL_MODEL, TOKEN_SIGNALS, Model, questions
from benchmarks.measure import Figure
from calib.metrics.calibration import auroc, headline
from calib.policy.signals import is_vector, scalars
from calib.traces.schema import SIGNAL_PREFIX

SECOND_MODEL = "ibm-granite/granite-4.0-350m"
ONE_PASS = [*TOKEN_SIGNALS, "hidden", "verbal"]
COSTLY = ["p_true", "agreement", "semantic_entropy", "degree", "cocoa"]
SAMPLED_QUESTIONS, ENTAILED_QUESTIONS = 200, 100
DTYPE = "bfloat16"


def run() -> Iterator[Figure]:
    model = Model(SMALL_MODEL, DTYPE)
    train, test = (model.generate(questions(f"wikidata_{split}"), ONE_PASS) for split in ("train", "test"))
    yield from policy_figures("SmolLM2, Wikidata", train, test)
    sampled = model.generate(questions("wikidata_test", SAMPLED_QUESTIONS), COSTLY, max_tokens=24)
    yield from signal_figures("SmolLM2, Wikidata", sampled)
    yield from entailment_figures(sampled[:ENTAILED_QUESTIONS])
    model.engine.close()

    model = Model(SECOND_MODEL, DTYPE)
    trivia = model.generate(questions("trivia_qa", 600), [*ONE_PASS, *COSTLY], max_tokens=24)
    yield from policy_figures("granite, TriviaQA", trivia[:400], trivia[400:])
    facts = model.generate(questions("wikidata_test", 400), ONE_PASS)
    yield from policy_figures("granite, from TriviaQA to Wikidata", trivia.select(facts.column_names), facts)


def policy_figures(title: str, train: pa.Table, test: pa.Table) -> Iterator[Figure]:
    fitted = calib.fit(train)
    kept = ", ".join(name.removeprefix(SIGNAL_PREFIX) for name in fitted.policy.signals)
    correct, confidence = scalars(test["correct"]), fitted.policy.confidence(test)
    known = ~np.isnan(correct + confidence)
    for metric, value in headline(confidence[known], correct[known]).items():
        yield Figure(f"{title}: policy of {kept}, {metric} on {known.sum():,}", value or np.nan, "")
    probed = calib.fit(train, "signal_hidden").policy.confidence(test)
    yield from signal_figures(title, test.append_column("signal_probe", pa.array(probed)))


def signal_figures(title: str, traces: pa.Table) -> Iterator[Figure]:
    correct = scalars(traces["correct"])
    for name in traces.column_names:
        if name.startswith(SIGNAL_PREFIX) and not is_vector(traces[name]):
            known = ~np.isnan(correct + (values := scalars(traces[name])))
            ranks = np.unique(values[known], return_inverse=True)[1] / len(values)
            label = f"{title}: {name.removeprefix(SIGNAL_PREFIX)}, AUROC on {known.sum():,}"
            yield Figure(label, auroc(ranks, correct[known]) or np.nan, "")


def entailment_figures(sampled: pa.Table) -> Iterator[Figure]:
    """On the same samples."""
    held = sampled.select(["question", "response", "correct", "sample_answers"])
    for title, name in (("By our own grouping", None), ("By bart-large-mnli", "facebook/bart-large-mnli")):
        scored = calib.score(
            held, estimators=["agreement", "semantic_entropy"], entailment_model=name, dtype=DTYPE
        )
        yield from signal_figures(title, scored)
