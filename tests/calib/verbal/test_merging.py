import numpy as np
import pytest
import torch
from peft import LoraConfig, PeftModel, get_peft_model

from calib.errors import JobError
from calib.models.chat import Chat
from calib.models.loading import load_model, load_tokenizer
from calib.storage import Location
from calib.verbal import merging
from calib.verbal.elicitation import Elicitation
from calib.verbal.export import plain_confidences
from calib.verbal.plan import TrainingPlan
from calib.verbal.prompts import Prompt
from calib.verbal.scale import find_scale

ROWS = np.random.default_rng(0).integers(256, size=(8, 12)).tolist()


@pytest.fixture(scope="module")
def elicitation(tiny_model):
    return Elicitation(Prompt("Answer."), find_scale(Chat(load_tokenizer(tiny_model)).tokenizer))


@pytest.fixture(scope="module")
def base(tiny_model, tmp_path_factory):
    """Stored in bf16, and wide enough for rounding to average out."""
    folder = tmp_path_factory.mktemp("wide")
    config = load_model(tiny_model).config
    config.update({"hidden_size": 512, "head_dim": 256, "num_key_value_heads": 2, "initializer_range": 0.04})
    torch.manual_seed(0)
    type(load_model(tiny_model))(config).bfloat16().save_pretrained(folder)
    load_tokenizer(tiny_model).save_pretrained(folder)
    return str(folder)


@pytest.fixture(scope="module")
def adapter(base, elicitation, tmp_path_factory):
    """One small step towards higher confidence: most of its entries are under half a bf16 step."""
    torch.manual_seed(0)
    model = get_peft_model(load_model(base), LoraConfig(lora_alpha=32, target_modules=["q_proj", "v_proj"]))
    optimizer = torch.optim.Adam([weight for weight in model.parameters() if weight.requires_grad], lr=1e-4)
    logits = model(input_ids=torch.tensor(ROWS)).logits[:, -1, list(elicitation.scale.token_ids)]
    (-logits.softmax(-1) @ torch.arange(10.0)).sum().backward()
    optimizer.step()
    model.save_pretrained(folder := tmp_path_factory.mktemp("small"))
    return Location.of(folder)


@pytest.fixture
def merge(base, adapter, elicitation, tmp_path):
    plan = TrainingPlan(base, precision="bf16")
    return lambda: merging.publish_merged(plan, elicitation, ROWS, adapter, Location.of(tmp_path / "merged"))


def share_kept(base, adapter, merged, elicitation):
    models = (
        load_model(base),
        PeftModel.from_pretrained(load_model(base), str(adapter)),
        load_model(str(merged)),
    )
    before, adapted, after = (plain_confidences(model, elicitation, ROWS) for model in models)
    return (after - before).sum() / (adapted - before).sum()


def test_a_small_update_survives_in_bf16(merge, base, adapter, elicitation, tmp_path):
    assert merge()["precision"] == "bf16"
    assert load_model(str(tmp_path / "merged"), dtype=None).dtype == torch.bfloat16
    assert share_kept(base, adapter, tmp_path / "merged", elicitation) == pytest.approx(1, abs=0.05)


def test_an_update_that_bf16_loses_is_written_in_fp32(
    merge, base, adapter, elicitation, tmp_path, monkeypatch
):
    monkeypatch.setattr(merging, "round_at_random", lambda values, _: values.bfloat16())
    assert merge()["precision"] == "fp32"
    assert share_kept(base, adapter, tmp_path / "merged", elicitation) == pytest.approx(1, abs=1e-3)


def test_a_merge_that_loses_the_update_is_not_written(merge, tmp_path, monkeypatch):
    monkeypatch.setattr(merging, "_merge", lambda model, _: model.unload())
    with pytest.raises(JobError, match="not written"):
        merge()
    assert not (tmp_path / "merged").exists()


def test_rounding_is_unbiased_and_leaves_exact_values_alone():
    values = torch.tensor([1.001, -1.001, 0.0, -2.5]).repeat(100_000, 1)
    rounded = merging.round_at_random(values, torch.Generator().manual_seed(0)).double()
    assert rounded.mean(0).tolist() == pytest.approx([1.001, -1.001, 0, -2.5], abs=3e-5)
    assert rounded.std(0)[2:].tolist() == [0, 0]
