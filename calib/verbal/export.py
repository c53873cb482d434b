"""An adapter is published only once plain PEFT, reloading it, gives the confidences that training did."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from calib.errors import JobError
from calib.models.loading import ADAPTER_CONFIG, default_device, local_copy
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
    rows, trained = zip(*probes, strict=True)
    gap = float(np.abs(plain_confidences(reload_adapter(plan, source), elicitation, rows) - trained).mean())
    tolerance = ROUNDED_TOLERANCE if uses_bf16(plan) or plan.quantization != "none" else EXACT_TOLERANCE
    if not gap <= tolerance:
        raise JobError(
            f"The reloaded adapter gives confidences {gap:.3f} away from training's, so it was not written. "
            "Rounding can do that: train with --precision fp32."
        )
    elicitation.save(target)
    # Its configuration marks a folder as an adapter, so that comes last.
    for file in sorted(source.files(), key=lambda file: file.name == ADAPTER_CONFIG):
        (target / file.name).write_bytes(file.read_bytes())
    return gap


def reload_adapter(plan: TrainingPlan, adapter: Location) -> Any:
    from peft import PeftModel

    # What was sharded over many GPUs may not fit on one, and then spills to the CPU.
    base = load_base(plan, device_map="auto" if default_device() == "cuda" else None)
    return PeftModel.from_pretrained(base, local_copy(str(adapter))).eval()


@torch.no_grad()
def plain_confidences(model: Any, elicitation: Elicitation, rows: Sequence[list[int]]) -> np.ndarray:
    """The rows' mean confidences, by the model's own forward pass and none of training's shortcuts."""
    logprobs = []
    for tokens in rows:
        output = model(
            input_ids=torch.tensor([tokens], device=model.device), logits_to_keep=1, use_cache=False
        )
        logprobs.append(output.logits[0, -1].float().log_softmax(dim=-1)[list(elicitation.scale.token_ids)])
    return elicitation.scale.read(torch.stack(logprobs).cpu().numpy())["confidence_mean"]
