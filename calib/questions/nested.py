"""Question files whose rows are nested, as flat ones."""

from collections.abc import Iterator

from calib.traces.batches import Batch, Record, Records


def flattened(batch: Batch) -> Batch:
    def holds(name: str, key: str) -> bool:
        return name in batch.names and any(
            isinstance(cell, dict) and key in cell for cell in batch.values(name)
        )

    nests = {"paragraphs", "qas", "mc1_targets"} & {*batch.names}
    if nests or holds("question", "stem") or holds("body", "model") or holds("body", "messages"):
        return Records([row for record in batch.records for row in _rows(record)])
    return batch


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
    if isinstance(question := record.get("question"), dict) and "stem" in question:  # ARC and its kin
        record = record | question | {"question": question["stem"]}
        del record["stem"]
    if isinstance(body := record.get("body"), dict):  # the requests of an OpenAI batch
        system = {"system": body["instructions"]} if body.get("instructions") else {}
        asked = {name: body[name] for name in ("messages", "input", "prompt") if name in body}
        rest = {
            name: value
            for name, value in record.items()
            if name not in ("body", "custom_id", "method", "url")
        }
        record = {"id": record.get("custom_id")} | asked | system | rest
    if isinstance(targets := record.get("mc1_targets"), dict):  # TruthfulQA as multiple choice
        scores = (
            dict(zip(targets["choices"], targets["labels"], strict=True)) if "labels" in targets else targets
        )
        right, wrong = ([option for option, score in scores.items() if score == mark] for mark in (1, 0))
        record = {"question": record.get("question"), "correct_answer": right, "distractors": wrong}
    yield record
