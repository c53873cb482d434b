"""What a model says once it has finished thinking."""

import re

# The last two of each are gpt-oss's channels, with and without their special tokens.
_CLOSINGS = ("</think>", "</thinking>", "[/THINK]", "<|channel|>final<|message|>", "assistantfinal")
_OPENINGS = ("<think>", "<thinking>", "[THINK]", "<|channel|>analysis")
_BARE_ANALYSIS = re.compile(r"analysis[A-Z]")


def after_thinking(response: str) -> str | None:
    """The text after the last thinking block; None if the response ends inside one.

    A closing mark counts without an opening one, which many chat templates put in the prompt.
    """
    text = response
    for closing in _CLOSINGS:
        text = text.rpartition(closing)[2]
    if _BARE_ANALYSIS.match(text) or any(opening in text for opening in _OPENINGS):
        return None
    return text.strip()
