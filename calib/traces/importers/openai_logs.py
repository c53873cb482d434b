"""Logged calls of a chat API: each `request` beside its `response`."""

from collections.abc import Iterator

from calib.storage import Location
from calib.traces.batches import Record, as_text
from calib.traces.importers.logprobs import token_columns
from calib.traces.importers.protocol import Importer
from calib.traces.options import Options
from calib.traces.schema import Status
from calib.traces.turns import message_text


def answers(body: Record, error: object = None) -> Iterator[Record]:
    """One for each choice. A request that failed is a row that failed, never a wrong answer."""
    if (error := error or body.get("error")) or not (body.get("choices") or body.get("output")):
        message = error.get("message") if isinstance(error, dict) else error
        yield {
            "response": None,
            "status": Status.ENGINE_ERROR.value,
            "error": as_text(message or "No answer."),
        }
        return
    choices, usage = body.get("choices") or [_as_choice(body)], body.get("usage") or {}
    tokens = len(choices) == 1 and (usage.get("completion_tokens") or usage.get("output_tokens"))
    for choice in choices:
        yield {
            "model": body.get("model"),
            "response": message_text(choice.get("message") or choice),
            "finish_reason": choice.get("finish_reason"),
            "status": Status.OK.value,
            **token_columns(choice.get("logprobs")),
            **({"num_tokens": tokens} if tokens else {}),
        }


def _as_choice(body: Record) -> Record:
    """What the Responses API gives."""
    parts = [part for item in body["output"] if item["type"] == "message" for part in item["content"]]
    reason = (body.get("incomplete_details") or {}).get("reason", "stop")
    return {
        "message": {"content": parts},
        "finish_reason": "length" if reason == "max_output_tokens" else reason,
        "logprobs": [token for part in parts for token in part.get("logprobs") or ()],
    }


def _rows(records: Iterator[Record], source: Location, options: Options) -> Iterator[Record]:
    for record in records:
        request, response = record.get("request"), record.get("response")
        if not isinstance(request, dict) or "messages" not in request:
            yield record
            continue
        row = {name: value for name, value in record.items() if name != "request"} | {
            "messages": request["messages"]
        }
        for answer in [{}] if isinstance(response, str) else answers(response or {}, record.get("error")):
            yield row | answer | {"model": request.get("model") or answer.get("model") or record.get("model")}


IMPORTER = Importer("logged API calls", lambda names: {"request", "response"} <= set(names), _rows)
