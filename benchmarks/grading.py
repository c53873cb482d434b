"""Agreement with published verdicts, and the math grader's speed beside math-verify on each row."""

import json
import random
import re
import string
import zlib
from contextlib import closing
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from math_verify import parse, verify

from benchmarks.measure import Figure, sample_data, seconds
from calib.grading.extraction import last_box
from calib.grading.grader import Grader
from calib.grading.stated import parse_confidence
from calib.traces.readers import read_traces

SAMPLES = 512
BATCH_ROWS = 64


def run() -> list[Figure]:
    figures = [*short_agreement("nq", 90), *short_agreement("tq", 95)]
    figures += [math_agreement(name) for name in ("math_qwen", "gsm8k_solutions")]
    replies = list(map(json.loads, (sample_data() / "confidence/replies.jsonl").read_bytes().splitlines()))
    read = [parse_confidence(reply["response"]) == reply["stated"] for reply in replies]
    figures.append(Figure("Stated confidences read as published", percent(read), "%", target=">= 98%"))
    return [*figures, *unboxed_structures(), *math_speed()]


def short_agreement(name: str, target: int) -> list[Figure]:
    """The rules were developed on the questions with an even checksum; the others are held out."""
    table = pq.read_table(sample_data() / f"grading/evouna_{name}.parquet")
    rows = table.to_pylist()
    human, ours = table["verdict"].to_numpy(), verdicts("short", table)
    contained = np.array([any(plain(gold) in plain(row["response"]) for gold in row["gold"]) for row in rows])
    held_out = np.array([zlib.crc32(row["question"].encode()) % 2 == 1 for row in rows])
    figures = []
    for part, chosen in {"all": held_out | True, "held-out half": held_out}.items():
        label, wrong = f"short on {name.upper()}, {part}, beside containment", chosen & ~human
        figures += [
            Figure(
                f"{label}: agreement",
                percent((ours == human)[chosen]),
                "%",
                percent((contained == human)[chosen]),
                target=f">= {target}%",
            ),
            Figure(
                f"{label}: wrong answers passed",
                percent(ours[wrong]),
                "%",
                percent(contained[wrong]),
                True,
                "<= 8%",
            ),
        ]
    return figures


def math_agreement(name: str) -> Figure:
    table = read_traces([str(sample_data() / f"grading/{name}.jsonl")])
    agreed = verdicts("math", table) == table["verdict"].to_numpy()
    return Figure(f"math on {name}: agreement", percent(agreed), "%", target=">= 99%")


def unboxed_structures() -> list[Figure]:
    """MATH's tuples, sets, intervals, matrices and equations in a sentence, each beside a wrong one."""
    problems = map(json.loads, (sample_data() / "questions/math500.jsonl").read_bytes().splitlines())
    golds = sorted({row["answer"] for row in problems if re.search(r", |[(\[].*,|=|matrix", row["answer"])})
    pairs = [(gold, gold, True) for gold in golds] + [(*pair, False) for pair in pairwise(golds)]
    figures = []
    for name, sentence in {
        "between dollar signs": "So we get $ {} $.",
        "undelimited": "So we get {}.",
    }.items():
        rows = [{"gold": [gold], "response": sentence.format(said)} for gold, said, _ in pairs]
        right = np.array([is_right for *_, is_right in pairs])
        theirs = [verify(parse(f"${row['gold'][0]}$"), parse(row["response"])) for row in rows]
        ours = verdicts("math", pa.Table.from_pylist(rows))
        label = f"math on {len(rows)} unboxed structures, {name}, beside math-verify: right verdicts"
        figures.append(Figure(label, percent(ours == right), "%", percent(theirs == right), target=">= 1x"))
    return figures


def math_speed() -> list[Figure]:
    """Real answers to AIME 2024, each boxed at the end of a real solution's text."""
    draw = random.Random(0)
    solutions = read_traces([str(sample_data() / "grading/math_qwen.jsonl")])["response"].to_pylist()
    by_question: dict[str, list[dict[str, Any]]] = {}
    for row in pq.read_table(sample_data() / "voting/aime2024_answers.parquet").to_pylist():
        if row["answer"]:
            text = draw.choice(solutions).partition("\\boxed")[0]
            trace = {"gold": row["gold"], "response": f"{text}\\boxed{{{row['answer']}}}\\)."}
            by_question.setdefault(row["question_id"], []).append(trace)
    rows = [row for traces in by_question.values() for row in draw.sample(traces, min(SAMPLES, len(traces)))]
    batches = [
        pa.Table.from_pylist(rows[start : start + BATCH_ROWS]) for start in range(0, len(rows), BATCH_ROWS)
    ]

    def each_row(chosen: list[dict[str, Any]]) -> list[bool]:
        pairs = ((row["gold"][0], last_box(row["response"])) for row in chosen)
        return [verify(parse(f"\\boxed{{{gold}}}"), parse(f"\\boxed{{{answer}}}")) for gold, answer in pairs]

    warm_up = [{"gold": ["1"], "response": r"\boxed{\sqrt{2}}"}]
    each_row(warm_up)
    theirs: list[bool] = []
    graded: list[pa.Table] = []
    baseline = seconds(lambda: theirs.extend(each_row(rows)))
    with closing(Grader("math")) as grader:
        start_up = seconds(lambda: grader.grade(pa.Table.from_pylist(warm_up)))
        ours = seconds(lambda: graded.extend(map(grader.grade, batches)))
    same = np.array(pa.concat_tables(graded)["correct"].to_pylist()) == theirs
    label = f"math on {len(rows):,} rows, up to {SAMPLES} a question"
    return [
        Figure(f"{label}, beside math-verify on each row", ours, "s", baseline, True, ">= 5x"),
        Figure(f"{label}: start-up, left out on both sides", start_up, "s"),
        Figure(f"{label}: same verdict as math-verify", percent(same), "%"),
    ]


def verdicts(name: str, table: pa.Table) -> np.ndarray:
    with closing(Grader(name)) as grader:
        return np.array(grader.grade(table)["correct"].to_pylist())


def plain(text: str) -> str:
    """SQuAD's normalisation."""
    text = text.lower().translate(str.maketrans("", "", string.punctuation))
    return " ".join(re.sub(r"\b(?:a|an|the)\b", " ", text).split())


def percent(flags: Any) -> float:
    return 100 * float(np.mean(flags))
