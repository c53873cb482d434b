import json
import shutil

import pytest

from calib.errors import InputError
from calib.models.chat import Chat
from calib.models.loading import load_tokenizer, read_model_config, resolve_adapter

MESSAGES = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Why?"}]
TURNS = "{% for turn in messages %}BODY{% endfor %}>"


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("[{{ turn.content }}]", "[Be brief.][Why?]>A:"),
        ("{% if turn.role != 'system' %}[{{ turn.content }}]{% endif %}", "[Be brief.\n\nWhy?]>A:"),
        (
            "{% if turn.role == 'system' %}{{ raise_exception('no') }}{% endif %}[{{ turn.content }}]",
            "[Be brief.\n\nWhy?]>A:",
        ),
        ("{{ effort }} {{ turn.content }}", "high Be brief.high Why?>A:"),
    ],
)
def test_the_system_turn_reaches_the_model_whatever_its_template(tiny_model, body, expected):
    tokenizer = load_tokenizer(tiny_model)
    tokenizer.chat_template = TURNS.replace("BODY", body)
    chat = Chat(tokenizer, {"effort": "high"})
    assert chat.render(MESSAGES, "A:") == expected


def test_a_model_without_a_template_gets_plain_text(tiny_model):
    tokenizer = load_tokenizer(tiny_model)
    tokenizer.chat_template = None
    assert tokenizer.decode(Chat(tokenizer).encode(MESSAGES, "A:")) == "Be brief.\n\nWhy?\nA:"


def test_remote_code_runs_only_when_asked_for(tmp_path):
    (tmp_path / "config.json").write_text('{"model_type": "novel", "auto_map": {"AutoConfig": "x.Y"}}')
    with pytest.raises(InputError, match="--trust-remote-code"):
        read_model_config(str(tmp_path))
    assert read_model_config(str(tmp_path), trust_remote_code=True)["model_type"] == "novel"


def test_a_model_and_an_adapter_are_not_mistaken_for_each_other(tiny_model, tiny_adapter):
    with pytest.raises(InputError, match="pass it as --adapter"):
        read_model_config(tiny_adapter)
    with pytest.raises(InputError, match="No adapter"):
        resolve_adapter(tiny_model)


def test_a_mistral_model_keeps_its_chat_template(tiny_model, tmp_path):
    folder = shutil.copytree(tiny_model, tmp_path / "mistral")
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"model_type": "mistral"}))
    (folder / "tekken.json").write_text("{}")  # its presence makes transformers prefer mistral_common
    assert Chat(load_tokenizer(str(folder))).render(MESSAGES).endswith("<|assistant|>")
