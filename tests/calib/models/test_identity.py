import shutil

import pytest
import torch
from safetensors.torch import save_file

from calib.models import identity
from calib.models.identity import model_identity


@pytest.mark.parametrize(
    "name", ["chat_template.jinja", "config.json", "tokenizer.json", "model.safetensors"]
)
def test_any_edit_makes_another_model_and_a_copy_does_not(tiny_model, tmp_path, name):
    folder = shutil.copytree(tiny_model, tmp_path / "copy")
    (folder / "README.md").write_text("Notes")
    assert model_identity("model", str(folder)) == model_identity("model", tiny_model)
    (folder / name).write_bytes((folder / name).read_bytes()[:-1] + b"!")
    assert model_identity("model", str(folder)) != model_identity("model", tiny_model)


def test_one_small_tensor_in_a_large_file_is_noticed(tmp_path, monkeypatch):
    monkeypatch.setattr(identity, "WHOLE_FILE_BYTES", 1 << 16)
    found = []
    for scale in (1.0, 2.0):
        tensors = {"a": torch.zeros(1 << 20), "norm": torch.full([8], scale), "z": torch.zeros(3 << 19)}
        save_file(tensors, tmp_path / "model.safetensors")
        found.append(model_identity("model", str(tmp_path)))
    assert found[0] != found[1]
