import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from calib.grading.stated import parse_confidence

seeded = settings(derandomize=True, deadline=None)


@pytest.mark.parametrize(
    ("text", "confidence"),
    [
        ("85%", 0.85),
        ("0.85", 0.85),
        ("8/10", 0.8),
        ("**High**", 5 / 6),
        ("Prices rose 3%.\nConfidence: 70", 0.7),
        ("**Confidence:** 0,85", 0.85),
        ("Confidence level: **8 out of 10**", 0.8),
        ("Confidence (0-10): 7", 0.7),
        ("Confidence: 1%", 0.01),
        ("Confidence: 1", 1.0),
        ("Confidence: 80-90%", 0.85),
        ("Confidence: 90% - it is well known", 0.9),
        ("Confidence: medium", 0.5),
        ("Confidence: Low - I am guessing", 1 / 6),
        ("Confidence: High (95%)", 0.95),
        (r"Confidence: $\boxed{60\%}$", 0.6),
        ('```json\n{"answer": 12, "confidence_score": "0.3"}\n```', 0.3),
        ("My confidence in this answer is about 60 percent.", 0.6),
        ("I am 95% sure that it was 1912.", 0.95),
        ("Confidence: 20%\nOn reflection, Confidence: 60%", 0.6),
        ("<think>Confidence: 20%</think>Paris", None),
        ("Confidence: 90%\nMy confidence is high because it is famous.", 0.9),
        ("Confidence: 8", None),
        ("Confidence: 150%", None),
        ("Confidence: -5%", None),
        ("Confidence: 3/0", None),
        ("Confidence: 1e-3", None),
        ("Confidence: low/medium/high", None),
        ("Confidence: not high", None),
        ("I am not 100% sure.", None),
        ("I can't be 100% sure, only 70% sure.", 0.7),
        ("It is not high confidence", None),
        ("It is not Confidence: 90%", 0.9),
        ("The 95% confidence interval is wide.", None),
        ("Water covers 71% of the Earth.", None),
        ("Confidence:", None),
    ],
)
def test_reads(text, confidence):
    assert parse_confidence(text) == confidence


@seeded
@given(
    st.text().filter(lambda text: "<" not in text),
    st.integers(0, 100),
    st.sampled_from(["Confidence: {0}%", "**Confidence**: {0}/100", '{{"confidence": {1}}}']),
)
def test_every_percentage_comes_back_exactly(answer, percent, form):
    assert parse_confidence(f"{answer}\n{form.format(percent, percent / 100)}") == percent / 100


@seeded
@given(st.text() | st.text("0123456789.,/%- ").map("Confidence: {}".format))
def test_any_text_gives_a_probability_or_nothing(text):
    confidence = parse_confidence(text)
    assert confidence is None or 0 <= confidence <= 1


def test_reads_published_replies(data):
    replies = [json.loads(line) for line in (data / "confidence/replies.jsonl").read_bytes().splitlines()]
    read = sum(parse_confidence(reply["response"]) == reply["stated"] for reply in replies)
    assert read >= 0.98 * len(replies)
