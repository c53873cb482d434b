"""How calls are answered so that a policy's guarantee holds, and why a reply lies outside it."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

from calib.engines.protocol import THINKING_TOKENS, Completion, Sampling
from calib.errors import InputError
from calib.policy.conditions import Conditions
from calib.serving.calls import Call

GREEDY = {"temperature": 0.0, "top_p": 1.0, "top_k": 0}
DEFAULT_LIMIT = 2048  # for a model that we run, where neither the policy nor the caller has one
SMALLEST = 1e-5  # a temperature below this overflows, and a top-p of 0 leaves no token


@dataclass(frozen=True)
class Guarantee:
    sampling: Sampling  # what was calibrated, and so what a call gets unless it says otherwise
    has_limit: bool  # else `sampling.max_tokens` is only our default
    uses_prompt: bool  # the policy was fitted on plain questions, under a prompt
    other_model: str | None  # whose answers it was fitted on, if not the served model's

    @classmethod
    def of(cls, conditions: Conditions, model: str, sampling: Mapping[str, Any]) -> Self:
        """`sampling` is what the user says of the answers, for a policy that does not know."""
        known = settled(conditions.sampling, sampling)
        is_other = conditions.model not in (None, model, conditions.scoring_model)
        if is_other and not conditions.scoring_model:
            raise InputError(f"The policy was fitted for {conditions.model}, not {model}. Fit one for it.")
        return cls(
            Sampling(**{"max_tokens": DEFAULT_LIMIT, **GREEDY, **known}, thinking_tokens=THINKING_TOKENS),
            "max_tokens" in known,
            conditions.conversations is False,
            conditions.model if is_other else None,
        )

    def prompts(self, call: Call) -> bool:
        """Whether the call is a plain question, to be put in the policy's prompt."""
        roles = [role for role, _ in call.query.conversation]
        return self.uses_prompt and roles == ["user"] and bool(call.query.question) and not call.has_media

    def sampling_for(self, call: Call) -> Sampling:
        given = {name: value for name in GREEDY if (value := getattr(call.fields, name)) is not None}
        if limit := call.fields.limit:
            given |= {"max_tokens": limit, "thinking_tokens": 0}
        sampling = replace(self.sampling, **given)
        return replace(
            sampling,
            temperature=sampling.temperature * (sampling.temperature >= SMALLEST),
            top_p=max(SMALLEST, sampling.top_p),
            top_k=max(0, sampling.top_k),
        )

    def outside(self, call: Call, completion: Completion | None = None) -> list[str]:
        """How the call differs from what was calibrated. No `completion`: the caller has the answer."""
        sampling = self.sampling_for(call)
        compared = GREEDY if sampling.temperature else ("temperature",)
        reasons = [name for name in compared if getattr(sampling, name) != getattr(self.sampling, name)]
        differences = {
            "model": completion and self.other_model,
            "conversation": self.uses_prompt and not self.prompts(call),
            "media": call.has_media,
            "stop": call.fields.stops,
            "max_tokens": completion and self._limit_mattered(call.fields.limit, completion),
        }
        reasons += [name for name, differs in differences.items() if differs]
        return reasons + [name for name in call.other_fields if name not in ("logprobs", "top_logprobs")]

    def _limit_mattered(self, limit: int | None, completion: Completion) -> bool:
        is_cut, calibrated = completion.finish_reason == "length", self.sampling.max_tokens
        if not self.has_limit:
            return is_cut
        return limit not in (None, calibrated) and (is_cut or completion.num_tokens > calibrated)


def settled(fitted: Mapping[str, Any] | None, given: Mapping[str, Any]) -> dict[str, Any]:
    """The settings that a policy was fitted under, and those given besides. Refuses a contradiction."""
    known = {name: value for name, value in (fitted or {}).items() if value is not None}
    for name, value in given.items():
        if value is not None and known.setdefault(name, value) != value:
            raise InputError(
                f"The policy was fitted with {name} {known[name]}, and does not hold at {value}. "
                "Leave that setting out."
            )
    return known
