"""An adapter is published only once plain PEFT, reloading it, gives the confidences that training did."""

import tempfile
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from calib.errors import JobError
from calib.models.loading import ADAPTER_CONFIG, default_device, load_tokenizer, local_copy
from calib.storage import Location
from calib.verbal.elicitation import Elicitation
from calib.verbal.lora import load_base, uses_bf16
from calib.verbal.plan import TrainingPlan

# A row's tokens, and the mean confidence that the trained weights gave it.
Probes = list[tuple[list[int], float]]

EXACT_TOLERANCE = 1e-3
ROUNDED_TOLERANCE = 0.05  # bf16 and quantized kernels round differently for another batch shape


def publish_adapter(
    plan: TrainingPlan, elicitation: Elicitation, probes: Probes, source: Location, target: Location
) -> float:
    """Check the adapter in `source` and copy it to `target`. Returns the mean gap in confidence."""
    gap = _check(_reload(plan, source), plan, elicitation, probes, "reloaded adapter")
    elicitation.save(target)
    # Its configuration marks a folder as an adapter, so that comes last.
    for file in sorted(source.files(), key=lambda file: file.name == ADAPTER_CONFIG):
        (target / file.name).write_bytes(file.read_bytes())
    return gap


def publish_merged(
    plan: TrainingPlan, elicitation: Elicitation, rows: list[list[int]], adapter: Location, target: Location
) -> float:
    """Write the unquantized base with the adapter folded in. Returns the mean gap in confidence."""
    plan = replace(plan, quantization="none")
    model = _reload(plan, adapter)
    probes = [(tokens, _confidence(model, elicitation, tokens)) for tokens in rows]
    model = model.merge_and_unload(safe_merge=True)
    gap = _check(model, plan, elicitation, probes, "merged model")
    with tempfile.TemporaryDirectory() as scratch:
        model.save_pretrained(scratch)
        load_tokenizer(plan.model, trust_remote_code=plan.trust_remote_code).save_pretrained(scratch)
        Location.of(scratch).copy_to(target)
    elicitation.save(target)
    return gap


def _reload(plan: TrainingPlan, adapter: Location) -> Any:
    from peft import PeftModel

    # What was sharded over many GPUs may not fit on one, and then spills to the CPU.
    base = load_base(plan, device_map="auto" if default_device() == "cuda" else None)
    return PeftModel.from_pretrained(base, local_copy(str(adapter))).eval()


@torch.no_grad()
def _confidence(model: Any, elicitation: Elicitation, tokens: list[int]) -> float:
    logits = model(input_ids=torch.tensor([tokens], device=model.device)).logits[0, -1].float()
    logprobs = logits.log_softmax(dim=-1)[list(elicitation.scale.token_ids)]
    return float(elicitation.scale.read(logprobs.cpu().numpy())["confidence_mean"][0])


def _check(model: Any, plan: TrainingPlan, elicitation: Elicitation, probes: Probes, what: str) -> float:
    gap = float(np.mean([abs(_confidence(model, elicitation, tokens) - value) for tokens, value in probes]))
    tolerance = ROUNDED_TOLERANCE if uses_bf16(plan) or plan.quantization != "none" else EXACT_TOLERANCE
    if not gap <= tolerance:
        raise JobError(
            f"The {what} gives confidences {gap:.3f} away from training's, so it was not written. "
            "Rounding can do that: train with --precision fp32, or leave out --merge."
        )
    return gap
