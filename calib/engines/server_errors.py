"""What a server's error says, in the several forms that servers give it."""

import re

import openai

TOO_LONG = re.compile("context_length_exceeded|maximum (context|model) length")
NO_ROOM = re.compile(f"{TOO_LONG.pattern}|max_model_len|tokens'? is too large")
UNSUPPORTED = re.compile(
    r"unsupported|n[o']t support|unrecognized|unknown|not (permitted|allowed|available)|deprecated"
    r"|cannot both",
    re.IGNORECASE,
)
OPTIONAL = re.compile(
    r"\b(temperature|top_p|top_k|stop|seed|max_completion_tokens|reasoning_effort|chat_template_kwargs)\b"
)


def error_words(error: Exception) -> str:
    """The client's message holds the server's only if that came in OpenAI's form."""
    body = getattr(error, "body", None)
    if isinstance(body, dict) and body.get("message"):
        return f"{error} ({body['code']})" if body.get("code") else str(error)
    return f"{error} {body}" if body else str(error)


def unsupported_parameter(error: openai.APIStatusError) -> str | None:
    """The parameter that the server says it does not take, if a call can do without it."""
    words = error_words(error)
    if error.status_code not in (400, 422) or not UNSUPPORTED.search(words):
        return None
    names = OPTIONAL.findall(error.param or words)  # Azure and gateways name it only in their words
    if "cannot both" in words and "top_p" in names:
        return "top_p"
    return names[0] if names else None
