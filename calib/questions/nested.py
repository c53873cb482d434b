"""Question files whose rows are nested, as flat ones."""

from collections.abc import Iterator

from calib.questions.choices import LETTERS
from calib.traces.batches import Batch, Record, Records

# Beside one of these, a list of `answers` may be the options.
KEYS = ("correct", "label", "correct_answer", "correct_index", "answer_index")
MARKS = ("correct", "is_correct", "isCorrect")


def flattened(batch: Batch) -> Batch:
    def holds(name: str, *keys: str) -> bool:
        cells = [cell[0] if cell and isinstance(cell, list) else cell for cell in batch.sample(name)]
        return any(isinstance(cell, dict) and cell.keys() & keys for cell in cells)

    is_nested = (
        {"paragraphs", "qas", "questions", "mc1_targets"} & {*batch.names}
        or holds("question", "stem")
        or holds("body", "model", "messages")
        or any(holds(name, *MARKS) for name in ("options", "choices", "answers"))
    )
    if is_nested:
        batch = Records([row for record in batch.records for row in _rows(record)])
    if _answers_are_options(batch):
        return Records([_renamed(record, "answers", "choices") for record in batch.records])
    return batch


def _answers_are_options(batch: Batch) -> bool:
    key = next((name for name in KEYS if name in batch.names), None)
    if not key or "answers" not in batch.names or {"choices", "options"} & {*batch.names}:
        return False
    return all(
        isinstance(options, list)
        and len(options) > 1
        and (type(right) is int or right in (*options, *LETTERS))
        for options, right in zip(batch.values("answers"), batch.values(key), strict=True)
    )


def _renamed(record: Record, old: str, new: str) -> Record:
    return {new if name == old else name: value for name, value in record.items()}


def _rows(record: Record) -> Iterator[Record]:
    for name in ("paragraphs", "qas"):  # SQuAD and MRQA
        inner = record.get(name)
        if (
            inner
            and isinstance(inner, list)
            and all(isinstance(row, dict) and row.keys() & {"qas", "question"} for row in inner)
        ):
            outer = {key: value for key, value in record.items() if key != name}
            yield from (row for nested in inner for row in _rows(outer | nested))
            return
    if isinstance(asked := record.get("questions"), list) and "question" not in record:  # RACE
        lists = {
            name: cell for name, cell in record.items() if isinstance(cell, list) and len(cell) == len(asked)
        }
        for position, item in enumerate(asked):
            row = _renamed(
                record | {name: cell[position] for name, cell in lists.items()}, "questions", "question"
            )
            yield from _rows(row | {"question": None} | item if isinstance(item, dict) else row)
        return
    for name in ("options", "choices", "answers"):  # each option says whether it is right
        items = record.get(name)
        if isinstance(items, list) and all(isinstance(item, dict) and item.keys() & MARKS for item in items):
            right = [
                letter for letter, item in zip(LETTERS, items, strict=False) if any(map(item.get, MARKS))
            ]
            texts = [item.get("text") for item in items]
            record = (
                _renamed(record, name, "choices") | {"choices": texts, "gold": right} if items else record
            )
    if isinstance(question := record.get("question"), dict) and "stem" in question:  # ARC and its kin
        record = record | question | {"question": question["stem"]}
        del record["stem"]
    if isinstance(body := record.get("body"), dict):  # the requests of an OpenAI batch
        system = {"system": body["instructions"]} if body.get("instructions") else {}
        prompt = {name: body[name] for name in ("messages", "input", "prompt") if name in body}
        rest = {
            name: value
            for name, value in record.items()
            if name not in ("body", "custom_id", "method", "url")
        }
        record = {"id": record.get("custom_id")} | prompt | system | rest
    if isinstance(targets := record.get("mc1_targets"), dict):  # TruthfulQA as multiple choice
        scores = (
            dict(zip(targets["choices"], targets["labels"], strict=True)) if "labels" in targets else targets
        )
        right, wrong = ([option for option, score in scores.items() if score == mark] for mark in (1, 0))
        record = {"question": record.get("question"), "correct_answer": right, "distractors": wrong}
    yield record
