"""A model stored in MXFP4, as gpt-oss is, as an ordinary one.

MXFP4 has no backward pass. transformers can unpack it while loading, but then neither shards nor quantizes.
"""

import hashlib
import json
import tempfile
from pathlib import Path

from calib.models.loading import local_copy, read_model_config

MXFP4 = "mxfp4"
WEIGHTS = "model*.safetensors"


def stored_quantization(model: str) -> str | None:
    """How the model's own files are quantized, if they are."""
    config = read_model_config(model, trust_remote_code=True)  # no code is run
    return (config.get("quantization_config") or {}).get("quant_method")


def model_folder(model: str, *patterns: str) -> Path:
    """A local folder that has at least those of the model's files that match."""
    from huggingface_hub import snapshot_download

    folder = Path(local_copy(model))
    return folder if folder.is_dir() else Path(snapshot_download(model, allow_patterns=list(patterns)))


def trainable_model(model: str) -> str:
    """The model's name or, for MXFP4, that of a bf16 copy which is made once on each machine."""
    if stored_quantization(model) != MXFP4:
        return model
    from filelock import FileLock

    source = model_folder(model, "*config.json", WEIGHTS)
    version = repr([(file, file.stat().st_mtime_ns) for file in sorted(source.iterdir())])
    copy = Path(tempfile.gettempdir(), f"calib-bf16-{hashlib.sha256(version.encode()).hexdigest()[:16]}")
    with FileLock(f"{copy}.lock"):
        if not copy.exists():
            _unpack(source, partial := copy.with_suffix(".partial"))
            partial.rename(copy)
    return str(copy)


def _unpack(source: Path, target: Path) -> None:
    """One tensor at a time, each into its own file, so that this takes little memory."""
    from safetensors import safe_open
    from safetensors.torch import save_file
    from transformers.integrations.mxfp4 import convert_moe_packed_tensors

    target.mkdir(exist_ok=True)
    shards = [safe_open(file, "pt") for file in source.glob(WEIGHTS)]
    shard_of = {name: shard for shard in shards for name in shard.offset_keys()}
    files = {}
    for stored, shard in shard_of.items():
        if stored.endswith("_scales"):
            continue
        name, tensor = stored.removesuffix("_blocks"), shard.get_tensor(stored)
        if name != stored:
            tensor = convert_moe_packed_tensors(
                tensor, shard_of[f"{name}_scales"].get_tensor(f"{name}_scales")
            )
        files[name] = f"{name}.safetensors"
        save_file({name: tensor}, target / files[name], metadata={"format": "pt"})
    (target / "model.safetensors.index.json").write_text(json.dumps({"metadata": {}, "weight_map": files}))
    for file in source.glob("*config.json"):
        config = json.loads(file.read_bytes())
        config.pop("quantization_config", None)
        (target / file.name).write_text(json.dumps(config))
