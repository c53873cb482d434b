import numpy as np
import pytest
import torch
from transformers import AutoConfig, AutoModelForCausalLM

from calib.engines import reading
from calib.engines.protocol import Reading
from calib.models.loading import load_model
from calib.models.packing import PackedModel

TOKENS = [3, 1, 4, 15]


@pytest.fixture
def rows():
    draw = np.random.default_rng(0).integers
    prefix = draw(99, size=30).tolist()
    return [prefix + draw(99, size=size).tolist() for size in (5, 1, 9, 2, 7)] + [[8]]


def assert_exact(packed, rows):
    with torch.no_grad():
        own = torch.stack([packed.model(input_ids=torch.tensor([row])).logits[0, -1] for row in rows])
        torch.testing.assert_close(packed.logits(rows, TOKENS), own[:, TOKENS], atol=1e-4, rtol=1e-4)
        found = [
            result.choices
            for result in reading.read(packed, [Reading(row, choices=tuple(TOKENS)) for row in rows])
        ]
    np.testing.assert_allclose(found, own.log_softmax(1)[:, TOKENS], atol=1e-4, rtol=1e-4)


def test_rows_come_back_in_order_from_many_passes(tiny_model, rows, monkeypatch):
    monkeypatch.setattr(reading, "TOKENS_PER_PASS", 160)
    packed = PackedModel(load_model(tiny_model))
    assert_exact(packed, rows)


def test_the_prefix_runs_once_and_the_head_gives_only_what_was_asked(tiny_model, rows):
    packed, shapes = PackedModel(load_model(tiny_model)), []
    for layer in (packed.model.get_input_embeddings(), packed.model.get_output_embeddings()):
        layer.register_forward_hook(lambda layer, inputs, output: shapes.append(tuple(output.shape)))
    packed.logits(rows, TOKENS)
    assert shapes == [(1, 30 + 24 + 1, 64), (1, len(rows), len(TOKENS))]


@pytest.mark.parametrize(
    ("family", "options", "shares"),
    [
        ("gpt2", {"n_positions": 40}, True),  # learnt positions, fewer than a pack holds
        ("cohere", {"intermediate_size": 32}, True),  # scaled logits
        ("bloom", {}, False),  # distances come from the mask
        ("mpt", {}, False),  # distances come from the index, with no error to show it
        ("mamba", {}, False),  # a recurrent state leaks between rows
    ],
)
def test_other_architectures_stay_exact(family, options, shares, rows):
    shape = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
    config = AutoConfig.for_model(family, vocab_size=99, initializer_range=0.2, **shape, **options)
    torch.manual_seed(0)
    packed = PackedModel(AutoModelForCausalLM.from_config(config).eval())
    assert packed.shares_prefix == shares
    assert_exact(packed, rows)


def tiny(family, dtype=torch.float32, **options):
    shape = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 2, "head_dim": 16}
    heads = {"num_attention_heads": 2, "num_key_value_heads": 1}
    config = AutoConfig.for_model(family, vocab_size=99, initializer_range=0.2, **shape, **heads, **options)
    torch.manual_seed(0)
    return AutoModelForCausalLM.from_config(config, dtype=dtype).eval()


@pytest.mark.parametrize(
    ("family", "options"),
    [("gpt_oss", {"num_local_experts": 4, "num_experts_per_tok": 2}), ("gemma3_text", {})],
)
def test_rows_longer_than_a_sliding_window_still_share_their_prefix(family, options, rows):
    layers = ["sliding_attention", "full_attention"]
    packed, packs = PackedModel(tiny(family, sliding_window=8, layer_types=layers, **options)), []
    assert_exact(packed, rows)
    packed.model.get_input_embeddings().register_forward_hook(lambda _, ids, __: packs.append(ids[0].numel()))
    packed.logits(rows, TOKENS)
    assert packs == [30 + 24 + 1] and packed.facts == {"shares_prefix": True, "narrows_head": True}


def test_a_window_that_no_layer_states_bounds_the_sharing_and_is_recorded(rows):
    packed = PackedModel(tiny("mistral", sliding_window=8))
    assert_exact(packed, rows)
    assert packed.facts["shares_prefix_up_to"] == 8


@pytest.mark.parametrize(("fault", "shares"), [("rounding", True), ("mask", False)])
def test_in_bf16_rounding_is_told_from_an_ignored_mask(fault, shares):
    def round_otherwise(model, inputs, options, output):
        if "attention_mask" in options:  # another kernel, with twice the rounding that SmolLM2 shows
            output.logits += 0.1 * output.logits.std() * torch.randn_like(output.logits)

    model = tiny("llama", torch.bfloat16)
    if fault == "rounding":
        model.register_forward_hook(round_otherwise, with_kwargs=True)
    else:
        unmasked = {"attention_mask": None, "position_ids": None}
        model.register_forward_pre_hook(lambda _, inputs, given: (inputs, given | unmasked), with_kwargs=True)
    assert PackedModel(model).shares_prefix == shares


def test_a_model_that_mixes_its_logits_keeps_its_whole_head(tiny_model, rows):
    def normalise(model, inputs, output):
        output.logits = output.logits / output.logits.norm(dim=-1, keepdim=True)

    model = load_model(tiny_model)
    model.register_forward_hook(normalise)
    packed = PackedModel(model)
    assert packed.shares_prefix and not packed.narrows_head
    assert_exact(packed, rows)
