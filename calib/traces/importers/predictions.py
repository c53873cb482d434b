"""A data set with a model's predictions added, as Qwen2.5-Math and many scripts write it.

The data set's `answer` is then the gold. A row may hold several samples, as lists of one length.
"""

from collections.abc import Collection, Iterator

from calib.storage import Location
from calib.traces.batches import Record
from calib.traces.columns import simplified
from calib.traces.importers import nemo_skills
from calib.traces.importers.protocol import Importer
from calib.traces.options import Options

ANSWERS = ("pred", "preds", "prediction", "predictions", "predicted", "predicted_answer", "model_answer")
ANSWERS_OF_SAMPLES = ("pred_answers", "predicted_answers", "model_answers", "extracted_answers")
RESPONSES = ("responses", "generations", "completions", "outputs")
VERDICTS = ("score", "scores", "correctness", "is_correct")
GOLDS = ("gt", "ground_truth", "answer")
NOT_BY_SAMPLE = {*GOLDS, "gold", "choices", "options", "messages", "context", "aliases"}


def _matches(names: Collection[str]) -> bool:
    found = set(map(simplified, names))
    predicted = found & set(map(simplified, (*ANSWERS, *ANSWERS_OF_SAMPLES, *RESPONSES)))
    return bool(predicted) and not {"answer", "gold"} <= found and not nemo_skills.IMPORTER.matches(names)


def _names(names: Collection[str]) -> dict[str, tuple[str, ...]]:
    theirs = {
        "answer": (*ANSWERS, *ANSWERS_OF_SAMPLES),
        "gold": GOLDS,
        "response": (*RESPONSES, "code") if "gt" in names else RESPONSES,
        "question": ("problem",),
    }
    found = set(map(simplified, names))
    return {ours: others for ours, others in theirs.items() if ours == "answer" or ours not in found}


def _rows(records: Iterator[Record], source: Location, options: Options) -> Iterator[Record]:
    for record in records:
        listed = (record.get(name) for name in (*ANSWERS, *ANSWERS_OF_SAMPLES, *RESPONSES))
        size = next((len(cell) for cell in listed if isinstance(cell, list)), None)
        by_sample = {
            name: cell
            for name, cell in record.items()
            if isinstance(cell, list) and len(cell) == size and name not in NOT_BY_SAMPLE
        }
        for sample in range(size or 1):
            row = record | {name: cell[sample] if cell else None for name, cell in by_sample.items()}
            verdicts = [row[name] for name in VERDICTS if isinstance(row.get(name), bool)]
            yield {"correct": verdicts[0]} | row if verdicts else row


IMPORTER = Importer("predictions beside their data set", _matches, _rows, _names)
