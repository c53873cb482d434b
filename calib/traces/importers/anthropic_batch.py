"""The results of Anthropic's Message Batches API."""

from collections.abc import Iterator

from calib.storage import Location
from calib.traces.batches import Record
from calib.traces.importers import openai_batch
from calib.traces.importers.protocol import Importer
from calib.traces.options import Options

FINISH_REASONS = {"end_turn": "stop", "stop_sequence": "stop", "max_tokens": "length"}


def _rows(records: Iterator[Record], source: Location, options: Options) -> list[Record]:
    return openai_batch.rows(map(_as_openai, records), source, options)


def _as_openai(record: Record) -> Record:
    result, rest = record["result"], {name: value for name, value in record.items() if name != "result"}
    if not isinstance(result, dict):
        return record | {"response": result}
    if not (message := result.get("message")):
        error = result.get("error") or {}
        return rest | {"error": error.get("error") or error or f"The request {result['type']}."}
    reason = message.get("stop_reason")
    choice = {"message": message, "finish_reason": FINISH_REASONS.get(reason, reason)}
    return rest | {"response": {"body": message | {"choices": [choice]}}}


IMPORTER = Importer("Anthropic batch results", lambda names: set(names) == {"custom_id", "result"}, _rows)
