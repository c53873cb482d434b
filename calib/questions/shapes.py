"""The many shapes of a question file, as one: `id`, `question`, `gold` and perhaps `incorrect`."""

import re
from collections.abc import Mapping, Sequence
from decimal import Decimal
from typing import Any

import pyarrow as pa

from calib.errors import InputError
from calib.questions.choices import LETTERS, gold_letters, with_choices
from calib.traces.cells import typed
from calib.traces.columns import match_columns, missing_column

# Of each group, the first column that a file has is used.
IDS = ("question_id", "id", "qid", "unique_id")
QUESTIONS = ("question", "problem", "query", "instruction", "prompt", "turns", "messages", "input", "context")
PASSAGES = ("passage", "context")
CHOICES = ("choices", "options", "target_scores")
GOLDS = (
    *("gold", "answer_key", "correct_answers", "correct_answer", "final_answer", "answer", "answers"),
    *("gold_answer", "expected_answer", "ground_truth", "target_scores", "target", "label", "solution"),
)
JOINED = ("correct_answers", "incorrect_answers", "answers", "aliases")  # as text, items lie between `;`
OPTION_COLUMNS = tuple(LETTERS[:10])
NAMES = (*IDS, *QUESTIONS, *PASSAGES, *CHOICES, *GOLDS, *JOINED, "best_answer", *OPTION_COLUMNS)

Options = dict[str, str]  # label to text


def reshape(table: pa.Table, rename: Mapping[str, str], source: str) -> dict[str, list[Any]]:
    """Columns of equal length. A row without a question keeps its place, with None."""
    if unknown := [name for name in rename if name not in NAMES]:
        raise InputError(
            f"--column {unknown[0]}=...: questions have no such column. "
            "Map question, gold, choices or question_id."
        )
    matched = match_columns(table.column_names, list(dict.fromkeys(NAMES)), rename, source)
    columns = {ours: table[theirs].combine_chunks() for ours, theirs in matched.items() if ours in NAMES}
    columns = {name: column for name, column in columns.items() if column.null_count < len(column)}

    def first(names: Sequence[str]) -> str | None:
        usable = () if rename.get(names[0]) == "" else names
        return next((name for name in usable if name in columns), None)

    if (asked := first(QUESTIONS)) is None:
        if empty := [matched[name] for name in QUESTIONS if name in matched]:
            raise InputError(f"{source}: the column {empty[0]!r} is empty. Fill in the questions.")
        raise missing_column("question", table.column_names, source)
    questions = _questions(columns, asked)
    identifier, answered = first(IDS), first(GOLDS)
    golds: list[list[str]] = _answers(columns, answered) if answered else [[] for _ in questions]
    if options := _options(columns, first(CHOICES)):
        if (most := max(map(len, options))) > len(LETTERS):
            raise InputError(f"{source} has a question with {most} options, and the limit is {len(LETTERS)}.")
        golds = gold_letters(
            golds, options, bool(answered and pa.types.is_integer(columns[answered].type)), source
        )
        questions = [
            text and with_choices(text, list(row.values()))
            for text, row in zip(questions, options, strict=True)
        ]
    else:
        for name in ("best_answer", "aliases"):
            if name in columns and "gold" not in rename:
                golds = [gold + more for gold, more in zip(golds, _answers(columns, name), strict=True)]
    shaped: dict[str, list[Any]] = {
        "id": [_text(value) for value in columns[identifier].to_pylist()]
        if identifier
        else [None] * len(golds),
        "question": questions,
        "gold": [list(dict.fromkeys(gold)) or None for gold in golds],
    }
    if "incorrect_answers" in columns:
        shaped["incorrect"] = _answers(columns, "incorrect_answers")
    return shaped


def _questions(columns: Mapping[str, pa.Array], name: str) -> list[str | None]:
    parts = [[_question(value) for value in columns[name].to_pylist()]]
    if name == "instruction" and "input" in columns:
        parts.append([_text(value) for value in columns["input"].to_pylist()])
    # HotpotQA's paragraphs are nested, not text, so it is asked without them.
    passages = [
        other for other in PASSAGES if other != name and other in columns and _is_text(columns[other])
    ]
    before = columns[passages[0]].to_pylist() if passages else [None] * len(parts[0])
    return [
        question and "\n\n".join(filter(None, (_text(passage), question, *after)))
        for passage, question, *after in zip(before, *parts, strict=True)
    ]


def _question(value: Any) -> str | None:
    if isinstance(value, list):
        turns = [turn for turn in value if not isinstance(turn, dict) or turn.get("role") == "user"]
        return _question(turns[0]) if turns else None
    if isinstance(value, dict):
        return _question(value.get("content") or value.get("text"))
    text = _text(value)
    return text and (text.removeprefix("Question:").removesuffix("\nAnswer:").strip() or None)


def _answers(columns: Mapping[str, pa.Array], name: str) -> list[list[str]]:
    column = columns[name]
    if name == "target_scores":
        return [[text for text, score in (row or {}).items() if score == 1] for row in column.to_pylist()]
    if not _is_text(column):
        return [_texts(value) for value in column.to_pylist()]
    cells = [cell or [] for cell in typed("gold", column).to_pylist()]
    if name in JOINED:
        cells = [cell[0].split(";") if len(cell) == 1 else cell for cell in cells]
    return [_texts(cell) for cell in cells]


def _texts(value: Any) -> list[str]:
    if isinstance(value, dict):  # TriviaQA has value and aliases; SQuAD has text
        value = [value.get(key) for key in ("value", "text", "aliases")]
    if isinstance(value, list):
        return [text for item in value for text in _texts(item)]
    text = _text(value)
    # GSM8K gives a worked solution, then `#### 18`.
    return [re.split(r"(?:^|\s)#### ", text)[-1].strip()] if text else []


def _options(columns: Mapping[str, pa.Array], name: str | None) -> list[Options]:
    """Each row's options; none at all unless the file is multiple choice."""
    if name:
        column = columns[name]
        values = (typed("gold", column) if _is_text(column) else column).to_pylist()
        if name == "target_scores":
            values = [[text for text, score in (row or {}).items() if score is not None] for row in values]
            if all({text.lower() for text in row} <= {"yes", "no"} for row in values):
                return []
    elif {"A", "B", "C"} <= columns.keys():
        values = pa.table(
            {letter: columns[letter] for letter in OPTION_COLUMNS if letter in columns}
        ).to_pylist()
    else:
        return []
    return [_labelled(value) for value in values]


def _labelled(options: Any) -> Options:
    if isinstance(options, dict) and isinstance(options.get("text"), list):
        options = dict(zip(options.get("label") or LETTERS, options["text"], strict=False))
    if isinstance(options, dict):
        return {str(label): text for label, value in options.items() if (text := _text(value))}
    texts = [" ".join(_texts(option)) for option in options or ()]
    if all(re.match(rf"\(?{letter}[.)]", text) for letter, text in zip(LETTERS, texts, strict=False)):
        texts = [re.sub(r"^\(?[A-Z][.)]\s*", "", text) for text in texts]
    return {chr(ord("A") + position): text for position, text in enumerate(texts)}


def _text(value: Any) -> str | None:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        return None if value != value else format(Decimal(repr(value)).normalize(), "f")
    return None if value is None else str(value).strip() or None


def _is_text(column: pa.Array) -> bool:
    return pa.types.is_string(column.type) or pa.types.is_large_string(column.type)
