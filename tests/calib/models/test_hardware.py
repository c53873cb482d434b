import json

import pytest
import torch

from calib.errors import JobError
from calib.models.devices import LOGICAL_GPU, gpu_memory, require_cuda
from calib.models.sizes import INDEX, ModelSize

GEMMA_27B = {"num_attention_heads": 32, "num_key_value_heads": 16, "head_dim": 128, "num_hidden_layers": 62}
QWQ = {"num_attention_heads": 40, "num_key_value_heads": 8, "hidden_size": 5120, "num_hidden_layers": 64}
LLAMA_8B = {"num_attention_heads": 32, "num_key_value_heads": 8, "hidden_size": 4096, "num_hidden_layers": 32}


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without CUDA")
def test_a_gpu_without_cuda_names_the_driver(monkeypatch):
    for built_for, words in ((None, "without CUDA"), ("12.8", "driver 525"), ("13.0", "driver 580")):
        monkeypatch.setattr(torch.version, "cuda", built_for)
        with pytest.raises(JobError, match=words):
            require_cuda()
    monkeypatch.setenv(LOGICAL_GPU, "48")
    assert (require_cuda(), gpu_memory()) == (False, 48e9)


@pytest.mark.parametrize(
    ("config", "weights", "tokens", "memory", "most", "gpus"),
    [
        ({"text_config": GEMMA_27B}, 55, 12_000, 48, 4, 2),  # aws.yaml
        ({"text_config": GEMMA_27B}, 55, 12_000, 85, 4, 1),  # gcp.yaml
        (QWQ, 66, 37_000, 85, 8, 2),  # the weights fit one, but not with a whole trace
        (QWQ, 66, 37_000, 24, 3, 2),
        (LLAMA_8B, 16, 4_500, 24, 4, 1),
        (LLAMA_8B | {"dtype": "float32"}, 32, 4_500, 24, 4, 1),
    ],
)
def test_a_worker_takes_the_fewest_gpus_that_hold_the_model(
    tmp_path, config, weights, tokens, memory, most, gpus
):
    (tmp_path / INDEX).write_text(json.dumps({"metadata": {"total_size": weights * 10**9}}))
    assert ModelSize.of(str(tmp_path), config, tokens).fewest_gpus(memory * 10**9, most) == gpus
