import json
import shutil

import pytest
import torch

from calib.checks.model import check_model
from calib.checks.results import run_check
from calib.checks.storage import try_folder
from calib.checks.training import check_training
from calib.engines.protocol import EngineConfig
from calib.storage import Location
from calib.verbal.trainer import Trainer


def by_name(checks):
    return {check.name: check for check in checks}


def test_a_sound_model_passes_with_its_prompt_and_speed(tiny_model, tiny_adapter):
    checks = by_name(check_model(EngineConfig(tiny_model, "transformers", tiny_adapter), has_gpu=False))
    assert [check for check in checks.values() if not check.passed] == []
    assert "capital of France?<|end|><|assistant|>" in checks["Template"].finding.details["prompt"]
    assert checks["Engine"].finding.details["tokens_per_second"] > 0


def test_a_garbling_tokenizer_is_named(tiny_model, tmp_path):
    file = shutil.copytree(tiny_model, tmp_path / "model") / "tokenizer.json"
    spaceless = {"normalizer": {"type": "Replace", "pattern": {"String": " "}, "content": ""}}
    file.write_text(json.dumps(json.loads(file.read_text()) | spaceless))
    checks = by_name(check_model(EngineConfig(str(file.parent), "transformers"), has_gpu=False))
    assert "garbles text" in checks["Tokenizer"].finding.text and checks["Tokenizer"].fix
    assert [check.result for check in checks.values()] == ["passed", "FAILED", "skipped", "skipped"]


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without CUDA")
def test_a_gpu_without_cuda_is_named(tiny_model):
    checks = by_name(check_model(EngineConfig(tiny_model, "transformers"), has_gpu=True))
    assert "NVIDIA driver" in checks["Device"].finding.text
    assert [check.result for check in checks.values()] == ["FAILED", "passed", "passed", "skipped"]


def test_a_folder_that_a_worker_does_not_share_is_named_and_left_clean(tmp_path):
    def on_another_disk(function, scratch):
        function(Location.of(tmp_path / "elsewhere") / scratch.name)

    check = run_check("Folder", "", try_folder, Location.of(tmp_path / "out"), on_another_disk)
    assert "worker cannot see" in check.finding.text and not list(tmp_path.iterdir())


def test_the_training_step_is_compared_with_the_plain_one(tiny_model, monkeypatch):
    (check,) = check_training(EngineConfig(tiny_model))
    assert check.passed and check.finding.details["agreement"] > 0.999, check
    step = Trainer.step

    def step_uphill(trainer):
        trainer.engine.optimizer.param_groups[0]["maximize"] = True
        return step(trainer)

    monkeypatch.setattr(Trainer, "step", step_uphill)
    assert "follows 0.0%" in check_training(EngineConfig(tiny_model))[0].finding.text
