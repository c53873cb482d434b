"""The many shapes of a question file, as one."""

import re
from collections.abc import Sequence
from typing import Any

import pyarrow as pa

from calib.errors import InputError
from calib.questions.cells import JOINED, answers, text
from calib.questions.choices import LETTERS, Options, gold_letters, letters_for_texts, with_choices
from calib.questions.columns import QuestionColumns
from calib.questions.options import CHOICES, DISTRACTORS, listed_options, shuffled, wrong_options
from calib.storage import Location
from calib.traces import conversations
from calib.traces.batches import Batch
from calib.traces.cells import BadCell
from calib.traces.columns import IDS, missing_column
from calib.traces.conversations import holds_turns, passage, read_conversations, text_id
from calib.traces.files import GRIDS, split_name
from calib.traces.options import FileOptions, note
from calib.traces.retyped import check_retyped

# Of each group, the first column that a file has is used.
PLAINLY_QUESTIONS = ("question", "problem", "query", "instruction", "prompt", "turns")
QUESTIONS = (
    *PLAINLY_QUESTIONS,
    "input",
    "question_stem",
    "question_text",
    "stem",
    "context",
    "ctx",
    "goal",
    "sentence",
)
BODIES = ("body",)
PASSAGES = ("passage", "context", *conversations.PASSAGES, "paragraph", "article", "story")
GOLDS = (
    *("gold", "answer_key", "correct_answers", "correct_answer", "final_answer", "answer", "answers"),
    *("gold_answer", "expected_answer", "ground_truth", "target_scores", "target", "label", "solution"),
    *(
        "possible_answers",
        "golden_answers",
        "gold_answers",
        "reference_answer",
        "expected_output",
        "expected",
    ),
    *("ideal", "gt", "reward_model", "correct_answer_letter", "correct_letter", "correct_option"),
    *("correct_choice", "answer_letter", "answer_index", "answer_idx", "labels", "cop", "correct"),
)
CHATS = [name for names in conversations.COLUMNS.values() for name in names]
NAMES = (*IDS, *QUESTIONS, *CHATS, *BODIES, *PASSAGES, *CHOICES, *DISTRACTORS, *GOLDS, *JOINED, "best_answer")

Shaped = dict[str, list[Any]]


def reshape(
    batches: Sequence[Batch], source: str, seed: int, ids: Sequence[str], options: FileOptions
) -> tuple[Shaped, str]:
    """Our columns, and a sentence on which of the file's were used.

    A row without a question keeps its place, with None. An id that is not given comes from the text, so that
    adding or moving rows keeps it.
    """
    rename = options.get("rename") or {}
    if unknown := [name for name in rename if name not in NAMES]:
        raise InputError(
            f"--column {unknown[0]}=...: questions have no such column. "
            "Map question, messages, context, gold, choices or question_id."
        )
    columns = QuestionColumns(batches, (*ids, *NAMES), rename, source)
    try:
        shaped = _asked(columns, options)
        unshuffled = _add_gold_and_options(shaped, columns, seed, options)
    except BadCell as error:
        raise InputError(f"{source}, data row {error.row + 1}: {error}.") from None
    absent = [None] * columns.size
    identifier = columns.first((IDS[0], *ids, *IDS[1:]))
    rows = zip(
        columns.read(identifier, "question_id") if identifier else absent,
        unshuffled or shaped["question"],
        shaped.get("messages", absent),
        shaped.get("context", absent),
        strict=True,
    )
    made = [text(given) or (question and text_id(question, *more)) for given, question, *more in rows]
    return {"question_id": made} | shaped, columns.usage()


def _asked(columns: QuestionColumns, options: FileOptions) -> Shaped:
    """`question`, and `messages` and `context` if any row has them."""
    shaped = _conversations(columns, options)
    if not any(shaped["question"]):
        if empty := [columns.matched[name] for name in QUESTIONS if name in columns.matched]:
            raise InputError(f"{columns.source}: the column {empty[0]!r} is empty. Fill in the questions.")
        raise missing_column("question", columns.names, columns.source)
    name = columns.first(PASSAGES) if columns.rename.get("context") != "" else None
    # HotpotQA is asked without its paragraphs, as in the ConfTuner paper.
    if name and (name in columns.rename or not _is_hotpot_qa(columns, name)):
        shaped["context"] = list(map(passage, columns.read(name, "context")))
    return {name: cells for name, cells in shaped.items() if any(cells)}


def _is_hotpot_qa(columns: QuestionColumns, name: str) -> bool:
    cell = next(cell for cell in columns.cells(name) if cell is not None)
    if isinstance(cell, dict):
        return isinstance(cell.get("title"), list)
    return isinstance(cell, list) and "supporting_facts" in columns.names


def _conversations(columns: QuestionColumns, options: FileOptions) -> Shaped:
    def chat(names: Sequence[str]) -> str | None:
        if names[0] in columns.rename:
            return columns.first(names[:1])
        return next((name for name in filter(columns.has, names) if _is_chat(columns.cells(name))), None)

    found = {
        "messages": chat((*conversations.COLUMNS["messages"], *PLAINLY_QUESTIONS, "input")),
        "history": chat(conversations.COLUMNS["history"]),
    }
    if not any(found.values()):
        return {"question": _questions(columns, options)}
    found["system"] = columns.first(conversations.COLUMNS["system"])
    cells = {role: columns.read(name, role) for role, name in found.items() if name}
    if "messages" not in cells or columns.first(PLAINLY_QUESTIONS):
        cells["question"] = _questions(columns, options)
    read = read_conversations(cells, _refuse_unshown, answered=False)
    if any(read.pop("response")):
        note(
            options,
            f"{columns.source}: Where a conversation ends with the assistant's turn, that turn is left out.",
        )
    return read


def _is_chat(cells: list[Any]) -> bool:
    """MT-Bench's `turns` are the user's alone, and not yet a conversation."""
    first = next(filter(None, cells), None)
    return holds_turns(cells) and not (isinstance(first, list) and isinstance(first[0], str))


def _refuse_unshown(row: int, kind: str) -> None:
    raise conversations.unshown_error(row, kind)


def _questions(columns: QuestionColumns, options: FileOptions) -> list[str | None]:
    if (name := columns.first(QUESTIONS)) is None:
        return [None] * columns.size
    cells = columns.read(name, "question")
    if any(isinstance(cell, list) and len(cell) > 1 for cell in cells):
        note(options, f"{columns.source}: Of each list in {name}, only the first item is asked.")
    absent = [None] * columns.size
    before = columns.read(body) if (body := columns.first(BODIES)) else absent
    after = columns.read("input") if name == "instruction" and columns.has("input") else absent
    return [
        question and "\n\n".join(filter(None, (text(opening), question, text(rest))))
        for opening, question, rest in zip(before, map(_question, cells), after, strict=True)
    ]


def _question(value: Any) -> str | None:
    if isinstance(value, list):
        return _question(value[0]) if value else None
    if isinstance(value, dict):
        return _question(value.get("content") or value.get("text"))
    found = text(value)
    return found and (found.removeprefix("Question:").removesuffix("\nAnswer:").strip() or None)


def _add_gold_and_options(
    shaped: Shaped, columns: QuestionColumns, seed: int, options: FileOptions
) -> list[str | None] | None:
    """If the seed orders the options, returns the questions as they are under any seed."""
    name = columns.first(GOLDS)
    listed = listed_options(columns, bool(name))
    if name in ("correct", "cop", "labels") and not listed:  # else a verdict, or tags
        name = None
    cells = columns.read(name, "gold") if name else [None] * columns.size
    if name and not listed and split_name(Location(columns.source))[1] in GRIDS:
        check_retyped("gold", pa.array(cells, pa.string()), Location(columns.source), options)
    golds, unshuffled = [answers(cell, name or "") for cell in cells], None
    if listed:
        if (most := max(map(len, listed))) > len(LETTERS):
            raise InputError(
                f"{columns.source} has a question with {most} options, and the limit is {len(LETTERS)}."
            )
        integers = all(type(cell) is int for cell in cells if cell is not None)
        golds = gold_letters(golds, listed, integers, columns.source)
        if name != "target_scores":  # there, any of the best is right
            golds = [
                [", ".join(sorted({*gold}))] if gold and row else gold
                for gold, row in zip(golds, listed, strict=True)
            ]
    elif name and (wrong := wrong_options(columns)):
        note(options, f"{columns.source}: The options are shuffled, by the seed and the question.")
        unshuffled = shaped["question"]
        rows = zip(golds, wrong, unshuffled, strict=True)
        drawn = [
            shuffled(gold[0], others, asked, seed) if gold and others else None
            for gold, others, asked in rows
        ]
        listed = [row[0] if row else {} for row in drawn]
        golds = [[row[1]] if row else gold for row, gold in zip(drawn, golds, strict=True)]
    else:
        golds = _open_golds(golds, shaped["question"], columns)
    if listed:
        _add_options(shaped, listed)
    shaped["gold"] = [list(dict.fromkeys(gold)) or None for gold in golds]
    if columns.has("incorrect_answers"):
        shaped["incorrect"] = [
            answers(cell, "incorrect_answers") for cell in columns.read("incorrect_answers")
        ]
    return unshuffled


def _open_golds(
    golds: list[list[str]], questions: list[str | None], columns: QuestionColumns
) -> list[list[str]]:
    for name in ("best_answer", "aliases"):
        if columns.has(name) and "gold" not in columns.rename:
            golds = [gold + answers(cell, name) for gold, cell in zip(golds, columns.read(name), strict=True)]
    if columns.has("body"):  # ASDiv writes `9 (apples)`
        golds = [[re.sub(r"(?<=\d) \([^\d()]+\)$", "", answer) for answer in gold] for gold in golds]
    return letters_for_texts(golds, questions)


def _add_options(shaped: Shaped, options: Sequence[Options]) -> None:
    """They are written under the question, and so into the last user turn of a conversation."""
    rows = zip(shaped["question"], options, strict=True)
    shaped["question"] = [question and with_choices(question, list(row.values())) for question, row in rows]
    for turns, question in zip(shaped.get("messages", ()), shaped["question"], strict=False):
        if turns and question:
            next(turn for turn in reversed(turns) if turn["role"] == "user")["content"] = question
