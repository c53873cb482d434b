"""The base model with a LoRA adapter, new or saved, on full or quantized weights."""

from typing import Any

import torch

from calib.models.loading import default_device, load_model, local_copy
from calib.verbal.plan import TrainingPlan
from calib.verbal.unpacking import trainable_model


def uses_bf16(plan: TrainingPlan) -> bool:
    if plan.precision == "auto":
        return default_device() == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
    return plan.precision == "bf16"


def load_base(plan: TrainingPlan, **options: Any) -> Any:
    dtype = "bfloat16" if uses_bf16(plan) else "float32"
    if plan.quantization != "none":
        from transformers import BitsAndBytesConfig

        options["quantization_config"] = BitsAndBytesConfig(
            load_in_4bit=plan.quantization == "4bit",
            load_in_8bit=plan.quantization == "8bit",
            bnb_4bit_quant_type="nf4",
            bnb_4bit_compute_dtype=dtype,
        )
    weights = trainable_model(plan.model)
    model = load_model(weights, dtype=dtype, trust_remote_code=plan.trust_remote_code, **options)
    for layer in model.modules():
        # Else the first evaluation moves a 4-bit layer, for good, to a CPU kernel that passes no gradient.
        if getattr(layer, "support_avx512bf16_for_cpu", False):
            layer.support_avx512bf16_for_cpu = False
    return model


def add_lora(model: Any, plan: TrainingPlan) -> Any:
    from peft import LoraConfig, PeftModel, get_peft_model

    if plan.gradient_checkpointing:
        model.gradient_checkpointing_enable({"use_reentrant": False})
    if plan.adapter:
        return PeftModel.from_pretrained(model, local_copy(plan.adapter), is_trainable=True).train()
    torch.manual_seed(plan.seed)
    config = LoraConfig(
        task_type="CAUSAL_LM",
        r=plan.lora_rank,
        lora_alpha=plan.lora_alpha,
        lora_dropout=plan.lora_dropout,
        target_modules="all-linear" if plan.lora_targets == ("all-linear",) else list(plan.lora_targets),
    )
    return get_peft_model(model, config).train()
