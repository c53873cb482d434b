import json
import shutil

import pytest

from calib.errors import InputError
from calib.sts.pairing import check_pair

TARGET = {
    "architectures": ["Qwen3ForCausalLM"],
    "model_type": "qwen3",
    "hidden_size": 64,
    "vocab_size": 93,
    "num_hidden_layers": 4,
}
DRAFT = TARGET | {
    "architectures": ["Qwen3DSparkModel"],
    "num_hidden_layers": 2,
    "num_target_layers": 4,
    "target_layer_ids": [0, 2],
    "block_size": 5,
    "markov_rank": 16,
    "mask_token_id": 0,
    "enable_confidence_head": True,
    "max_position_embeddings": 512,
}


@pytest.fixture
def folder(tmp_path):
    def write(name, config):
        (tmp_path / name).mkdir()
        (tmp_path / name / "config.json").write_text(json.dumps(config))
        return str(tmp_path / name)

    return write


def test_a_dspark_drafter_sets_the_block_size(folder):
    target, draft = folder("target", TARGET), folder("draft", DRAFT)
    pair = check_pair(target, draft)
    assert (pair.is_dspark, pair.block_size, pair.max_length) == (True, 5, 512)
    with pytest.raises(InputError, match="blocks of 5"):
        check_pair(target, draft, block_size=7)
    with pytest.raises(InputError, match=r"Qwen3DSparkModel\. The target must"):
        check_pair(draft, target)
    pair.check_room(506)
    with pytest.raises(InputError, match="512 positions"):
        pair.check_room(507)


def test_a_gemma_4_targets_sizes_are_those_of_its_language_model(folder):
    wrapper = {"architectures": ["Gemma4UnifiedForConditionalGeneration"], "model_type": "gemma4_unified"}
    target = folder("target", wrapper | {"text_config": TARGET | {"max_position_embeddings": 300}})
    rotation = {"full_attention": {"rope_type": "proportional", "rope_theta": 1e6}}
    gemma = DRAFT | {"architectures": ["Gemma4DSparkModel"], "rope_parameters": rotation}
    assert check_pair(target, folder("draft", gemma)).max_length == 300
    with pytest.raises(InputError, match="hidden_size 128, and this one has 64"):
        check_pair(target, folder("wide", gemma | {"hidden_size": 128}))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"architectures": ["Gemma4DSparkModel"], "model_type": "gemma4_text"}, "no rope_parameters"),
        ({"enable_moe_block": True}, "sets enable_moe_block"),
        ({"hidden_size_per_layer_input": 256}, "sets hidden_size_per_layer_input"),
        ({"architectures": ["Qwen3Eagle3Model"]}, "Qwen3Eagle3Model"),
        ({"architectures": ["MambaForCausalLM"], "model_type": "mamba"}, "MambaForCausalLM"),
        ({"architectures": ["Unheard"], "model_type": "unheard"}, "Unheard"),
        ({"markov_head_type": "gated"}, "gated Markov head"),
        ({"enable_confidence_head": False}, "enable_confidence_head"),
        ({"target_layer_ids": [0, 3]}, "before the target's last"),
        ({"hidden_size": 128}, "hidden_size 128"),
        ({"num_target_layers": 36}, "num_hidden_layers 36"),
    ],
)
def test_other_drafters_are_refused_by_name(folder, change, message):
    with pytest.raises(InputError, match=message):
        check_pair(folder("target", TARGET), folder("draft", DRAFT | change))


def test_a_causal_drafter_needs_the_targets_vocabulary(tiny_model, tmp_path):
    assert check_pair(tiny_model, tiny_model).block_size == 7
    other = shutil.copytree(tiny_model, tmp_path / "other")
    tokenizer = json.loads((other / "tokenizer.json").read_text())
    ids = tokenizer["model"]["vocab"]
    ids["a"], ids["b"] = ids["b"], ids["a"]
    (other / "tokenizer.json").write_text(json.dumps(tokenizer))
    with pytest.raises(InputError, match="2 of its tokens have another id"):
        check_pair(tiny_model, str(other))
