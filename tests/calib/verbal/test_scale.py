import numpy as np
import pytest

from calib.errors import InputError
from calib.models.chat import Chat
from calib.models.loading import load_tokenizer
from calib.storage import Location
from calib.verbal.elicitation import load_elicitation
from calib.verbal.prompts import PROMPTS
from calib.verbal.scale import Scale, find_scale


@pytest.fixture(scope="module")
def whole_numbers():
    """Joins the space to a number, and has a token for each of 0 to 100."""
    return Chat(load_tokenizer("distilbert/distilgpt2"))


@pytest.fixture(scope="module")
def split_digits(tiny_model):
    return Chat(load_tokenizer(tiny_model))


def test_the_scale_follows_the_tokenizer(whole_numbers, split_digits):
    for chat, level, ending in ((whole_numbers, 85, "85"), (split_digits, 7, "7")):
        elicitation = load_elicitation(chat)
        tokens = [*elicitation.confidence_ids(chat, "Why?", "Because"), elicitation.scale.token_ids[level]]
        text = chat.render(elicitation.messages("Why?"), f"Answer: Because\nConfidence: {ending}")
        assert tokens == chat.tokenizer.encode(text)
    assert load_elicitation(whole_numbers).scale.name == "percent"
    assert load_elicitation(split_digits).scale.name == "digit"


def test_a_scale_whose_levels_would_merge_is_refused(split_digits):
    with pytest.raises(InputError, match="--scale digit"):
        find_scale(split_digits.tokenizer, "percent")


def test_readouts():
    probabilities = np.full((3, 10), 1e-30)
    probabilities[0, [3, 9]] = 0.3, 0.2
    logprobs = np.log(probabilities)
    logprobs[1], logprobs[2, 0] = -np.inf, np.nan
    columns = Scale("digit", tuple(range(10))).read(logprobs, "stated")
    expected = {"confidence": 3 / 9, "confidence_stated": 3 / 9, "confidence_mean": 0.6, "level_mass": 0.5}
    assert {name: column[0] for name, column in columns.items()} == pytest.approx(expected)
    assert np.isnan([column[1:] for column in columns.values()]).all()


def test_an_adapter_is_read_as_it_was_trained_unless_told_otherwise(whole_numbers, split_digits, tmp_path):
    trained = load_elicitation(whole_numbers, prompt="explained-user", scale="digit", readout="stated")
    trained.save(Location.of(tmp_path))
    assert load_elicitation(whole_numbers, str(tmp_path)) == trained
    assert load_elicitation(whole_numbers, str(tmp_path), prompt="brief").prompt == PROMPTS["brief"]
    with pytest.raises(InputError, match="--template-args"):
        load_elicitation(Chat(whole_numbers.tokenizer, {"enable_thinking": False}), str(tmp_path))
    with pytest.raises(InputError, match="another tokenizer"):
        load_elicitation(split_digits, str(tmp_path))


def test_a_stated_confidence_is_hidden_from_the_scorer(split_digits):
    elicitation = load_elicitation(split_digits)
    responses = ["Oslo", " Oslo\n", "Answer: Oslo\nConfidence: 95%\nI am sure.", "Oslo Confidence:"]
    responses += ["Oslo\n**confidence**: high", "**Confidence:** 9\nOslo"]
    assert len({tuple(elicitation.confidence_ids(split_digits, "Where?", text)) for text in responses}) == 1
