"""Adaptive stopping, live, against drawing the whole budget."""

import io
import json
import tempfile
from contextlib import redirect_stdout
from pathlib import Path

from benchmarks.measure import Figure, sample_data
from rayjobs import generate, vote
from rayjobs.runtime import connect
from rayjobs.settings.generate import GenerateSettings
from rayjobs.settings.vote import VoteSettings

# Without them a model this small rambles, and seldom gives one answer twice.
EXAMPLES = {
    "A shelf holds 12 books. Ida takes 5. How many are left?": "12 - 5 = \\boxed{7}",
    "Each crate has 6 pears. How many pears are in 4 crates?": "6 * 4 = \\boxed{24}",
    "Raj walks 3 km and then 8 km. How far does he walk?": "3 + 8 = \\boxed{11}",
}


def run() -> list[Figure]:
    with tempfile.TemporaryDirectory() as folder, connect(), redirect_stdout(io.StringIO()):
        rows = ({"question": question, "response": response} for question, response in EXAMPLES.items())
        Path(folder, "examples.jsonl").write_text("\n".join(map(json.dumps, rows)))
        Path(folder, "prompt.txt").write_text("{question}")
        stopped, whole = (_run(folder, stop) for stop in ("adaptive", None))
    return [
        Figure(f"Adaptive stopping on SVAMP, live: {name}", ours, unit, baseline, lower_is_better=unit != "")
        for (name, unit), ours, baseline in zip(
            (("time after start-up", "s"), ("tokens", "tokens"), ("majority's accuracy", "")),
            stopped,
            whole,
            strict=True,
        )
    ]


def _run(folder: str, stop: str | None) -> tuple[float, float, float]:
    settings = GenerateSettings(
        model="HuggingFaceTB/SmolLM2-360M-Instruct",
        dataset=[str(sample_data() / "questions/svamp.jsonl")],
        mode="reasoning",
        engine="transformers",
        limit=16,
        samples=32,
        max_tokens=32,
        examples=f"{folder}/examples.jsonl",
        prompt=f"{folder}/prompt.txt",
        stop=stop,
        out=f"{folder}/{stop}",
    )
    summary = generate.run(settings).summary
    votes = vote.run(VoteSettings(inputs=[settings.folder], out=f"{folder}/votes-{stop}")).summary
    seconds, tokens = summary["timing"]["working_seconds"], summary["groups"][0]["tokens"]
    return seconds, tokens, votes["groups"][0]["accuracy"]["majority"]
