"""The question sets that have a name."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Benchmark:
    about: str
    grader: str
    splits: tuple[str, ...]  # the first is the default
    hub_ids: tuple[str, ...] = ()  # none for a built-in set
    config: str | None = None
    shuffled: bool = False  # before limiting, as DeepSpec does


BENCHMARKS = {
    "arithmetic": Benchmark("Built in: from easy to impossible for a small model", "math", ("test", "train")),
    "hotpot_qa": Benchmark(
        "Multi-hop questions, without their paragraphs",
        "short",
        ("validation", "train"),
        ("hotpotqa/hotpot_qa",),
        "distractor",
    ),
    "trivia_qa": Benchmark(
        "Trivia, with aliases",
        "short",
        ("validation", "train"),
        ("mandarjoshi/trivia_qa",),
        "rc.web.nocontext",
    ),
    "truthful_qa": Benchmark(
        "Common misconceptions", "judge", ("validation",), ("truthfulqa/truthful_qa",), "generation"
    ),
    "strategy_qa": Benchmark(
        "Yes or no, by implicit reasoning", "yesno", ("test", "train"), ("ChilleD/StrategyQA",)
    ),
    "gsm8k": Benchmark("School word problems", "math", ("test", "train"), ("openai/gsm8k",), "main"),
    "aime2024": Benchmark(
        "AIME 2024, I and II", "math", ("train",), ("MathArena/aime_2024_I", "MathArena/aime_2024_II")
    ),
    "aime2025": Benchmark("AIME 2025", "math", ("train",), ("MathArena/aime_2025",)),
    "hmmt2025": Benchmark("HMMT, February 2025", "math", ("train",), ("MathArena/hmmt_feb_2025",)),
    "brumo2025": Benchmark("BRUMO 2025", "math", ("train",), ("MathArena/brumo_2025",)),
    "math500": Benchmark("500 problems of MATH", "math", ("test",), ("HuggingFaceH4/MATH-500",)),
    "alpaca": Benchmark("Instructions; no gold", "short", ("train",), ("tatsu-lab/alpaca",), shuffled=True),
    "mt_bench": Benchmark(
        "First turns of MT-Bench; no gold",
        "short",
        ("train",),
        ("HuggingFaceH4/mt_bench_prompts",),
        shuffled=True,
    ),
}
