"""Chats as teams log them, as `messages`, and passages as `context`."""

import ast
import json
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from hashlib import blake2b
from typing import Any

from calib.traces.batches import Record, as_text
from calib.traces.cells import BadCell

# Ours, and the columns that may hold each.
COLUMNS = {
    "messages": ("messages", "conversation", "conversations", "chat", "dialogue", "dialog"),
    "history": ("history", "chat_history", "conversation_history"),
    "system": ("system", "system_prompt"),
}
ROLES = {
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("user", "human", "customer", "client", "prompter"), "user"),
    **dict.fromkeys(("assistant", "gpt", "chatgpt", "ai", "bot", "chatbot", "model", "agent"), "assistant"),
    **dict.fromkeys(("function_call", "tool_call", "reasoning"), "assistant"),
    **dict.fromkeys(("tool", "function", "observation", "ipython", "function_call_output"), "tool"),
}
ROLE_KEYS = ("role", "from", "speaker", "author", "sender", "type")
CONTENT_KEYS = ("content", "value", "text", "parts", "message", "output", "refusal")
PASSAGES = ("passage", "contexts", "passages", "retrieved_contexts", "documents")
PASSAGE_KEYS = ("text", "content", "page_content", "passage", "passage_text", "paragraph_text")
UNSHOWN = re.compile(r"\[(\w+) not shown\]")

_SPEAKER = re.compile(
    r"^(system|user|human|customer|assistant|ai|bot|agent): ?", re.IGNORECASE | re.MULTILINE
)
_TURNS_AS_TEXT = re.compile(r"""\s*(\[\s*(\{|\[\s*["'])|\{\s*["'](messages|conversations)["'])""")

Turn = dict[str, str]


def text_id(question: str, messages: Sequence[Turn] | None = None, context: str | None = None) -> str:
    """The id of a question that has none: the same for the same text, in any file."""
    if messages and len(messages) > 1:
        question = " ".join(f"\0{turn['role']} {turn['content']}" for turn in messages)
    return blake2b(" ".join(f"{context or ''} {question}".split()).encode(), digest_size=8).hexdigest()


def holds_turns(cells: Sequence[Any]) -> bool:
    """Whether a column is one of conversations, and not of ids, counts or plain text."""
    cell = next((cell for cell in cells if cell and cell != "[]"), None)
    if isinstance(cell, str):
        return bool(_TURNS_AS_TEXT.match(cell)) or len(_SPEAKER.findall(cell)) > 1
    return isinstance(cell, list | dict)


def read_conversations(
    columns: Mapping[str, Sequence[Any]], unshown: Callable[[int, str], None], answered: bool = True
) -> dict[str, list[Any]]:
    """`messages`, `question` and `response`, from any of those and `history` and `system`. Raises BadCell.

    `unshown` is told the row and the kind of each part that is not text, such as an image. Unless the rows
    are `answered`, a question that is not in its conversation follows it.
    """
    read: dict[str, list[Any]] = {"messages": [], "question": [], "response": []}
    for row, cells in enumerate(zip(*columns.values(), strict=True)):
        try:
            messages, question, response = _conversation(answered, **dict(zip(columns, cells, strict=True)))
        except (ValueError, TypeError, RecursionError) as error:
            raise BadCell(row, f"cannot read its conversation: {error}") from None
        for turn in messages:
            if found := UNSHOWN.search(turn["content"]):
                unshown(row, found[1])
        for name, value in zip(read, (messages or None, question, response), strict=True):
            read[name].append(value)
    return read


def passage(cell: Any) -> str | None:
    """A context as text. Several passages stand a blank line apart, each under its title."""
    if isinstance(cell, list):
        return "\n\n".join(filter(None, map(passage, cell))) or None
    if isinstance(cell, dict) and isinstance(text := _first(cell, PASSAGE_KEYS), str):
        cell = f"{cell['title']}\n{text}" if cell.get("title") else text
    return (as_text(cell) or "").strip() or None


def unshown_error(row: int, kind: str) -> BadCell:
    return BadCell(
        row,
        f"its conversation holds a part that is not text ({kind}), which the model would not see. "
        "Leave out such rows",
    )


def cell_text(cell: Any) -> str | None:
    """What a message says, or any other value as JSON."""
    turns = cell if isinstance(cell, list) else [cell]
    is_reply = all(isinstance(turn, dict) and {"role", "content"} <= turn.keys() for turn in turns)
    return as_text(_split_reply(_turns(turns))[1] if is_reply else cell)


def message_text(message: Record) -> str:
    """What one turn says, with its thinking and its calls of tools."""
    pieces = [_content(_first(message, CONTENT_KEYS))]
    if isinstance(thinking := _first(message, ("reasoning_content", "reasoning")), str):
        pieces.insert(0, f"<think>{thinking}</think>")
    calls = message.get("tool_calls") or [
        message.get("function_call") or ("arguments" in message and message)
    ]
    return "\n".join(filter(None, [*pieces, *(_tool_call(call) for call in calls if call)]))


def _conversation(
    answered: bool,
    messages: Any = None,
    history: Any = None,
    system: Any = None,
    question: Any = None,
    response: Any = None,
) -> tuple[list[Turn], str | None, str | None]:
    if question == messages or (isinstance(question, list) and not messages):
        messages, question = question, None
    question, response = as_text(question), cell_text(response)
    turns, reply = _split_reply(logged := _turns(messages))
    earlier = _turns(history)
    if question and not turns and earlier and earlier[-1] == {"role": "user", "content": question}:
        earlier.pop()
    asked = not question or any(
        question.strip() in turn["content"] for turn in turns if turn["role"] == "user"
    )
    is_earlier_reply = reply and (not answered or (response and response.strip() != reply.strip()))
    if not asked and (is_earlier_reply or not _last_question(turns)):
        # The logged turns came before this question.
        turns, reply = [*logged, {"role": "user", "content": question or ""}], None
    turns = earlier + turns
    if turns and system and turns[0]["role"] != "system":
        turns.insert(0, {"role": "system", "content": as_text(system) or ""})
    is_plain = len(turns) == 1 and not logged
    return [] if is_plain else turns, _last_question(turns), reply if response is None else response


def _last_question(turns: list[Turn]) -> str | None:
    return next((turn["content"] for turn in reversed(turns) if turn["role"] == "user"), None)


def _split_reply(turns: list[Turn]) -> tuple[list[Turn], str | None]:
    """The turns before the assistant's last words, and those words."""
    end = len(turns)
    while end and turns[end - 1]["role"] == "assistant":
        end -= 1
    return turns[:end], "\n\n".join(turn["content"] for turn in turns[end:]) if end < len(turns) else None


def _turns(cell: Any) -> list[Turn]:
    if isinstance(cell, str):
        cell = _from_text(cell)
    if isinstance(cell, dict):
        cell = _first(cell, COLUMNS["messages"]) or [cell]
    turns: list[Turn] = []
    for item in cell or ():
        if isinstance(item, str) and item.startswith("{"):  # a list whose items had no common type
            item = _parsed(item)
        if isinstance(item, list) and len(item) == 2:
            pairs = [item] if item[0] in ROLES else zip(("user", "assistant"), item, strict=True)
            turns += [_turn({"role": role, "content": text}) for role, text in pairs if text is not None]
        elif isinstance(item, dict) and not _first(item, ROLE_KEYS) and item.keys() & ROLES:
            turns += [
                _turn({"role": role, "content": text})
                for role, text in item.items()
                if role in ROLES and text
            ]
        elif isinstance(item, dict):
            turns.append(_turn(item))
        else:
            raise ValueError(
                f"the turn {item!r:.40} has no role. Write each as an object with role and content"
            )
    return turns


def _from_text(text: str) -> Any:
    if text.lstrip().startswith(("[", "{")):
        return _parsed(text)
    before, *pieces = _SPEAKER.split(text)
    opening = [["system" if pieces else "user", before.strip()]] if before.strip() else []
    return opening + [
        [role.lower(), said.strip()] for role, said in zip(pieces[::2], pieces[1::2], strict=True)
    ]


def _parsed(text: str) -> Any:
    with suppress(ValueError):
        return json.loads(text, strict=False)
    try:  # as pandas writes a list, or an array with no commas
        return ast.literal_eval(re.sub(r"\}\n\s*\{", "}, {", text.strip()))
    except (ValueError, SyntaxError, MemoryError):
        raise ValueError(f"{text!r:.40} is not valid JSON. Was the cell cut short?") from None


def _turn(message: Record) -> Turn:
    role = _first(message, ROLE_KEYS)
    if isinstance(message.get("data"), dict):  # LangChain
        message = message["data"]
    if (known := ROLES.get(str(role).strip().lower())) is None:
        raise ValueError(f"the role {role!r:.40} is none of system, user, assistant and tool")
    if not message.keys() & {*CONTENT_KEYS, "tool_calls", "function_call", "arguments", "summary"}:
        raise ValueError(f"a turn has no content, only {', '.join(message):.60}")
    attached = [f"[{kind} not shown]" for kind in ("images", "image", "audio") if message.get(kind)]
    return {"role": known, "content": as_text("\n".join([message_text(message), *attached])) or ""}


def _content(content: Any) -> str:
    if isinstance(content, list):
        return "\n".join(filter(None, map(_content, content)))
    if not isinstance(content, dict):
        return as_text(content) or ""
    kind = str(content.get("type") or next((key for key, value in content.items() if value), ""))
    if re.search("image|audio|video|file|document|inline_?data", kind, re.IGNORECASE):
        return f"[{re.sub(r'^input_|_url$', '', kind)} not shown]"
    if kind in ("thinking", "reasoning"):
        return f"<think>{content.get(kind) or ''}</think>"
    if kind == "tool_use":
        return _tool_call(content)
    inner = _first(content, ("text", "content", "parts", "refusal"))
    return "" if kind == "text" and not inner else _content(inner) if inner else as_text(content) or ""


def _tool_call(call: Record) -> str:
    called = call["function"] if isinstance(call.get("function"), dict) else call
    arguments = _first(called, ("arguments", "input", "args"))
    with suppress(TypeError, ValueError):
        arguments = json.loads(arguments)
    described = {"name": _first(called, ("name", "function")), "arguments": arguments}
    return f"<tool_call>{as_text(described)}</tool_call>"


def _first(record: Record, keys: Sequence[str]) -> Any:
    return next((record[key] for key in keys if record.get(key) not in (None, "")), None)
