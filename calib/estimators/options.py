"""All that changes what a signal means. A run records it, and a policy hands it on to those who apply it."""

from collections.abc import Collection, Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Literal, Self

from calib.engines.protocol import THINKING_TOKENS, Sampling
from calib.estimators.prompt import AnswerPrompt
from calib.estimators.protocol import OF_SAMPLES, OF_TOKENS, Evidence
from calib.storage import plain

SAMPLING = ("max_tokens", "temperature", "top_p", "top_k", "thinking_tokens")
SAMPLE_OPTIONS = ("samples", "samples_held", "sampling")
DEFAULT_SAMPLING = Sampling(400, temperature=1.0, thinking_tokens=THINKING_TOKENS)
# The columns of imported files that hold evidence.
IMPORTED = {Evidence.LOGPROBS: "token_logprobs", Evidence.CONFIDENCES: "token_confidence"}


@dataclass(frozen=True)
class SignalOptions:
    prompt: AnswerPrompt = field(default_factory=AnswerPrompt)
    imported: tuple[str, ...] = ()  # the columns that are used as they are
    entropy: Literal["all tokens", "top 20"] = "all tokens"
    stated: Literal["levels", "text"] = "levels"
    samples: int = 10
    samples_held: bool = False  # the samples are the question's own rows, the answer among them
    sampling: Sampling = DEFAULT_SAMPLING
    entailment_model: str | None = None
    embedding_model: str | None = None

    def updated(self, stored: Mapping[str, Any]) -> Self:
        """With what `record` gave."""
        parsers: dict[str, Any] = {
            "prompt": AnswerPrompt.parse,
            "imported": tuple,
            "sampling": lambda values: Sampling(**values),
        }
        return replace(self, **{name: parsers.get(name, _as_is)(value) for name, value in stored.items()})

    def record(self, needs: Collection[Evidence], uses_model: bool) -> dict[str, Any]:
        """Those that bear on this evidence."""
        of_tokens, of_samples = not OF_TOKENS.isdisjoint(needs), not OF_SAMPLES.isdisjoint(needs)
        bears = {
            "prompt": uses_model and (of_tokens or of_samples or Evidence.STATES in needs),
            "imported": of_tokens,
            "entropy": Evidence.ENTROPIES in needs,
            "stated": Evidence.STATED in needs,
            **dict.fromkeys((*SAMPLE_OPTIONS, "entailment_model", "embedding_model"), of_samples),
        }
        values = asdict(self) | {"sampling": {name: getattr(self.sampling, name) for name in SAMPLING}}
        return plain({name: value for name, value in values.items() if bears[name]})


def _as_is(value: Any) -> Any:
    return value
