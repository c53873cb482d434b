import pytest

from calib.errors import InputError
from calib.verbal.prompts import PROMPTS, Example, Prompt, load_prompt


@pytest.mark.parametrize(("scale", "line"), [("percent", "60%"), ("digit", "5"), ("words", "medium")])
def test_examples_are_worded_in_the_scale(scale, line):
    system, user = PROMPTS["brief"].messages("Why {not}?", scale)
    assert f"Honfleur\nConfidence: {line}\n" in system["content"]
    assert user == {"role": "user", "content": "Question: Why {not}?"}


def test_instructions_can_go_in_the_users_turn():
    assert [turn["role"] for turn in PROMPTS["final-answer-user"].messages("Why?", "digit")] == ["user"]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("p.yaml", "instructions: Be {x}\nexamples:\n- {question: no, response: 007, confidence: 0.5}\n"),
        (
            "p.JSON",
            '{"instructions": "Be {x}",\n'
            '"examples": [{"question": "no", "response": "007", "confidence": 0.5}]}',
        ),
    ],
)
def test_a_prompt_file_keeps_its_text_as_typed(tmp_path, name, text):
    (tmp_path / name).write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert load_prompt(str(tmp_path / name)) == Prompt("Be {x}", (Example("no", "007", 0.5),))


def test_a_text_file_is_the_system_turn(tmp_path):
    (tmp_path / "p.txt").write_text("Answer.\nBe sure.\n", newline="\r\n")
    assert load_prompt(str(tmp_path / "p.txt")).messages("Why?", "digit")[0]["content"] == "Answer.\nBe sure."


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "needs instructions"),
        ("instructions: a\nexample: []", "may set examples"),
        ("instructions: [a", "not valid YAML"),
        ("instructions: a\nexamples: [{question: q, response: r, confidence: 85}]", "from 0 to 1"),
        ("instructions: a\nsystem_turn: maybe", "true or false"),
    ],
)
def test_a_bad_prompt_file_is_refused_with_its_cause(tmp_path, text, cause):
    (tmp_path / "p.yaml").write_text(text)
    with pytest.raises(InputError, match=cause):
        load_prompt(str(tmp_path / "p.yaml"))
