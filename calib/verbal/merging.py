"""One whole model with the adapter folded in, written only if it gives the adapter's confidences.

A LoRA update is often smaller than the gap between neighbouring bf16 numbers, so rounding the sum to the
nearest drops much of it. Rounding up or down at random, in proportion, keeps it on average.
"""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch

from calib.errors import JobError
from calib.models.loading import load_tokenizer
from calib.storage import Location
from calib.verbal.elicitation import Elicitation
from calib.verbal.export import plain_confidences, reload_adapter
from calib.verbal.lora import uses_bf16
from calib.verbal.plan import Precision, TrainingPlan
from calib.verbal.unpacking import model_folder

LARGEST_SHARE_LOST = 0.05  # of what the adapter does to the confidences
NEGLIGIBLE_GAP = 1e-4
SHARD_SIZE = "4GB"
PROCESSOR_FILES = "*processor_config.json"  # vLLM reads them for a model that also takes images


def publish_merged(
    plan: TrainingPlan, elicitation: Elicitation, rows: list[list[int]], adapter: Location, target: Location
) -> dict[str, Any]:
    """Write the unquantized base with the adapter in it: in bf16 if that keeps the update, else in fp32.

    Returns the precision, the adapter's mean effect on the rows' confidences, and the mean gap to it.
    """
    precisions: list[Precision] = ["bf16", "fp32"] if uses_bf16(plan) else ["fp32"]
    for precision in precisions:
        model = reload_adapter(replace(plan, quantization="none", precision=precision), adapter)
        adapted = _exact_confidences(model, elicitation, rows)
        with model.disable_adapter():
            effect = float(np.abs(adapted - _exact_confidences(model, elicitation, rows)).mean())
        model = _merge(model, plan.seed)
        gap = float(np.abs(adapted - _exact_confidences(model, elicitation, rows)).mean())
        if gap <= max(LARGEST_SHARE_LOST * effect, NEGLIGIBLE_GAP):
            _write(model, plan, target)
            elicitation.save(target)  # last, since it marks the folder as whole
            return {"precision": precision, "effect": effect, "gap": gap}
        del model  # the next needs its memory
    raise JobError(
        f"The adapter moves confidences by {effect:.4f}, and the merged model is {gap:.4f} away from it, so "
        "it was not written. Leave out --merge, and use the adapter."
    )


def round_at_random(values: torch.Tensor, generator: torch.Generator) -> torch.Tensor:
    """float32 as bf16, without bias. bf16 is the upper half of its bits, so the lower half is the odds."""
    odds = torch.randint(1 << 16, values.shape, generator=generator, dtype=torch.int32).to(values.device)
    return ((values.view(torch.int32) + odds) & -(1 << 16)).view(torch.float32).bfloat16()


@torch.no_grad()
def _merge(model: Any, seed: int) -> Any:
    """Each layer's sum is made in float32, one layer at a time."""
    from peft.tuners.tuners_utils import BaseTunerLayer, onload_layer

    generator = torch.Generator().manual_seed(seed)
    for layer in model.modules():
        if isinstance(layer, BaseTunerLayer):
            with onload_layer(layer):
                base = layer.get_base_layer()
                names = _in_bf16(base)
                _cast(names, torch.float32, base)
                layer.merge(safe_merge=True)
                for weight in map(base.get_parameter, names):
                    weight.data = round_at_random(weight.data, generator)
    return model.unload()


def _exact_confidences(model: Any, elicitation: Elicitation, rows: list[list[int]]) -> np.ndarray:
    with _computing_in_fp32(model):
        return plain_confidences(model, elicitation, rows)


@contextmanager
def _computing_in_fp32(model: torch.nn.Module) -> Iterator[None]:
    """bf16 arithmetic has noise as large as a small update. Only the block that runs takes more memory."""
    with ExitStack() as hooks:
        for block in _blocks(model):
            names = _in_bf16(block)
            hooks.enter_context(block.register_forward_pre_hook(partial(_cast, names, torch.float32)))
            hooks.enter_context(block.register_forward_hook(partial(_cast, names, torch.bfloat16)))
        yield


def _blocks(module: torch.nn.Module) -> Iterator[torch.nn.Module]:
    """The model's layers, and the parts around them that have weights."""
    for child in module.children():
        if isinstance(module, torch.nn.ModuleList) or list(child.parameters(recurse=False)):
            yield child
        else:
            yield from _blocks(child)


def _in_bf16(module: torch.nn.Module) -> list[str]:
    return [name for name, weight in module.named_parameters() if weight.dtype == torch.bfloat16]


def _cast(names: list[str], dtype: torch.dtype, module: torch.nn.Module, *_: Any) -> None:
    for weight in map(module.get_parameter, names):
        weight.data = weight.data.to(dtype)


def _write(model: Any, plan: TrainingPlan, target: Location) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        model.save_pretrained(scratch, max_shard_size=SHARD_SIZE)
        load_tokenizer(plan.model, trust_remote_code=plan.trust_remote_code).save_pretrained(scratch)
        for file in model_folder(plan.model, PROCESSOR_FILES).glob(PROCESSOR_FILES):
            shutil.copy(file, scratch)
        target.delete()  # an earlier attempt's shards may have other names
        Location.of(scratch).copy_to(target)
