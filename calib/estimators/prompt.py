"""The prompt that produced an answer: its tokens are read under it, and further samples drawn from it."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self, cast

from calib.engines.protocol import EngineConfig, Reading, Sampling
from calib.engines.tokens import decode_pieces
from calib.estimators.spans import tokens_within
from calib.models.chat import Chat
from calib.models.thoughts import opened_by, split_thinking
from calib.policy.conditions import Conditions
from calib.questions.query import Query
from calib.sampling.answers import Answerer
from calib.sampling.options import load_chat, thinks_first
from calib.sampling.reasoning import PLACEHOLDER, ReasoningPrompt
from calib.sampling.verbal import VerbalAnswerer
from calib.verbal.elicitation import load_elicitation
from calib.verbal.prompts import DEFAULT_PROMPT, Prompt, load_prompt, parse_prompt
from calib.verbal.scale import CUE, ScaleName


@dataclass(frozen=True)
class AnswerPrompt:
    """By default the bare question. A conversation stands as it is, after `system`."""

    text: Prompt | ReasoningPrompt = field(default_factory=lambda: ReasoningPrompt(PLACEHOLDER))
    scale: ScaleName | None = None  # this and `thinks` are for a verbal prompt
    thinks: bool = False
    system: str | None = None
    use_adapter: bool = False

    @classmethod
    def of(cls, answerer: Answerer | VerbalAnswerer, reasoning: Mapping[str, Any]) -> Self:
        """`reasoning` is the stored form of the prompt of an answerer that is not verbal."""
        if isinstance(answerer, Answerer):
            return cls(_parse_text(reasoning), system=answerer.system, use_adapter=answerer.use_adapter)
        use_adapter = answerer.answering_adapter is not None
        return cls(answerer.prompt, answerer.scale, answerer.thinks, answerer.system, use_adapter)

    @classmethod
    def parse(cls, stored: Mapping[str, Any]) -> Self:
        return cls(**{**stored, "text": _parse_text(stored["text"])})

    @property
    def prefill(self) -> str:
        return self.text.prefill if isinstance(self.text, Prompt) else ""

    def answerer(self, sampling: Sampling, seed: int = 0, states_confidence: bool = False) -> Answerer:
        if isinstance(self.text, Prompt):
            verbal = VerbalAnswerer(self.text, sampling, wording=self.scale, thinks=self.thinks)
            answerer = verbal.answerer(states_confidence)
        else:
            answerer = Answerer(self.text.messages, sampling)
        return replace(answerer, seed=seed, use_adapter=self.use_adapter, system=self.system)

    def response(self, reply: str, query: Query | None = None) -> str:
        """What is kept of a reply."""
        if isinstance(self.text, Prompt) and not (query and query.conversation):
            return self.text.response(reply)
        return reply

    def reading(self, chat: Chat, query: Query, response: str) -> tuple[Reading, list[str]]:
        """The tokens as the model would have written them, to be read in full; and the answer's pieces."""
        request, (thinking, final) = self.answerer(Sampling(1)).request(query), split_thinking(response)
        ending = ""
        if isinstance(self.text, Prompt) and not query.conversation:
            ending = f"\n{CUE}"  # written out, since some tokenizers join a line break to a full stop
            reply = thinking + self.text.reply(final or "") if self.thinks else self.text.reply(response)
            response = reply.removeprefix(request.prefill)
        skips_thinking = chat.thinking and chat.thinking.is_required and not (thinking or request.prefill)
        asked = request.messages, request.prefill, "" if skips_thinking else None
        prompt = chat.encode(*asked)
        written = response.removeprefix(opened_by(chat.render(*asked)) if thinking else "") + ending
        whole = chat.encode(request.messages, request.prefill + written, asked[2])
        tokens = whole[len(prompt) :]
        if (
            whole[: len(prompt)] != prompt
        ):  # the model cannot have joined its first token to the prompt's last
            tokens = chat.tokenizer.encode(written, add_special_tokens=False)
        pieces = decode_pieces(chat.tokenizer, tokens, continues=True)
        count = (
            tokens_within(pieces, [(0, sum(map(len, pieces)) - len(ending))])[0].stop
            if ending
            else len(tokens)
        )
        holds_line_break = ending and count > 1 and pieces[count - 1].endswith("\n")
        end = len(prompt) + count + (not holds_line_break)
        tokens = [*prompt, *tokens, chat.tokenizer.eos_token_id][:end]
        measured = range(len(prompt), len(prompt) + count)
        return Reading(tokens, self.use_adapter, (), measured, range(len(prompt), end)), pieces[:count]


def _parse_text(stored: Mapping[str, Any]) -> Prompt | ReasoningPrompt:
    if "template" not in stored:
        return parse_prompt(dict(stored), "the run's settings")
    return ReasoningPrompt(stored["template"], stored["system"], tuple(map(tuple, stored["examples"])))


def earlier_prompt(config: EngineConfig, earlier: Conditions, named: str | None = None) -> AnswerPrompt:
    """The verbal prompt that is `named`, or the prompt that `generate` used, or else the bare question."""
    if not named and (recorded := (earlier.signal_options or {}).get("prompt")):
        prompt = AnswerPrompt.parse(recorded)
    elif named or earlier.mode == "verbal":
        text = (
            load_prompt(named or DEFAULT_PROMPT)
            if named or not earlier.prompt
            else _parse_text(earlier.prompt)
        )
        scale = earlier.wording or (earlier.elicitation or {}).get("scale", {}).get("name")
        thinks = False
        if chat := load_chat(config):
            elicitation = load_elicitation(chat, config.adapter, model=config.model)
            scale, thinks = scale or elicitation.scale.name, thinks_first(chat, elicitation)
        use_adapter = earlier.answer_with == "adapter"
        prompt = AnswerPrompt(
            text, cast(ScaleName, scale or "percent"), thinks, earlier.system_prompt, use_adapter
        )
    elif earlier.prompt:
        prompt = AnswerPrompt(
            _parse_text(earlier.prompt), system=earlier.system_prompt, use_adapter=bool(earlier.adapter)
        )
    else:
        return AnswerPrompt()
    return replace(prompt, use_adapter=prompt.use_adapter and config.adapter is not None)
