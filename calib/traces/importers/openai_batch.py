"""The output and error files of OpenAI's Batch API, and of vLLM's `run-batch`."""

from collections.abc import Iterator

from calib.storage import Location
from calib.traces.batches import Record, as_text
from calib.traces.importers.logprobs import token_columns
from calib.traces.importers.protocol import Importer
from calib.traces.options import Options
from calib.traces.schema import Status
from calib.traces.turns import message_text


def _rows(records: Iterator[Record], source: Location, options: Options) -> list[Record]:
    rows = [row for record in records for row in _answers(record)]
    model = next((row["model"] for row in rows if row.get("model")), None)  # a failed request names none
    return [row | {"model": row.get("model") or model} for row in rows]


def _answers(record: Record) -> Iterator[Record]:
    """One for each choice. A request that failed is a row that failed, never a wrong answer."""
    response = record.get("response")
    if isinstance(response, str):  # someone has taken the text out already
        yield {"question_id": record["custom_id"]} | record
        return
    row = {
        name: value for name, value in record.items() if name not in ("id", "custom_id", "response", "error")
    }
    row["question_id"], body = record["custom_id"], (response or {}).get("body") or {}
    if (error := record.get("error") or body.get("error")) or not (body.get("choices") or body.get("output")):
        message = error.get("message") if isinstance(error, dict) else error
        yield row | {
            "response": None,
            "status": Status.ENGINE_ERROR.value,
            "error": as_text(message or "No answer."),
        }
        return
    choices, usage = body.get("choices") or [_as_choice(body)], body.get("usage") or {}
    for choice in choices:
        answer = {
            "model": body.get("model"),
            "response": message_text(choice.get("message") or choice),
            "finish_reason": choice.get("finish_reason"),
            "status": Status.OK.value,
            **token_columns(choice.get("logprobs")),
        }
        if len(choices) == 1 and (tokens := usage.get("completion_tokens") or usage.get("output_tokens")):
            answer["num_tokens"] = tokens
        yield row | answer


def _as_choice(body: Record) -> Record:
    """What the Responses API gives."""
    parts = [part for item in body["output"] if item["type"] == "message" for part in item["content"]]
    reason = (body.get("incomplete_details") or {}).get("reason", "stop")
    return {
        "message": {"content": parts},
        "finish_reason": "length" if reason == "max_output_tokens" else reason,
        "logprobs": [token for part in parts for token in part.get("logprobs") or ()],
    }


IMPORTER = Importer("OpenAI Batch output", lambda names: {"custom_id", "response"} <= set(names), _rows)
