"""Asking a model whether its answer is right."""

from typing import Any

from calib.engines.protocol import THINKING_TOKENS, Reading, Sampling
from calib.models.chat import Chat
from calib.models.thoughts import split_thinking
from calib.questions.query import Query
from calib.verbal.prompts import strip_confidence

QUESTION = "Is that answer right? Reply with one word, Yes or No."
WORDS = ("yes", "no")
VERDICT_SAMPLING = Sampling(16, thinking_tokens=THINKING_TOKENS, choices=WORDS)  # for a server


def verdict_query(query: Query, response: str) -> Query:
    return query.followed_by(strip_confidence(split_thinking(response)[1] or ""), QUESTION)


def verdict_reading(chat: Chat, query: Query, response: str, choices: tuple[int, ...]) -> Reading:
    """A model that thinks first is made to answer at once."""
    return Reading(chat.encode(verdict_query(query, response).turns(), thought=""), choices=choices)


def verdict_tokens(tokenizer: Any) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """The tokens that begin yes, and those that begin no, in their usual spellings."""
    yes, no = (
        {
            tokenizer.encode(space + spelling, add_special_tokens=False)[0]
            for spelling in (word, word.capitalize())
            for space in ("", " ")
        }
        for word in WORDS
    )
    return tuple(sorted(yes - no)), tuple(sorted(no - yes))
