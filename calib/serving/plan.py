"""All that a replica needs to serve a policy, checked once before any starts. It never holds a key."""

from dataclasses import dataclass

from calib.engines.protocol import EngineConfig
from calib.estimators.prompt import AnswerPrompt
from calib.estimators.signals import Signals
from calib.policy.model import Policy
from calib.serving.guarantee import Guarantee
from calib.voting.stopping import RuleOptions


@dataclass(frozen=True)
class Fallbacks:
    order: tuple[str, ...] = ("abstain",)  # it ends with abstain or flag
    message: str = ""
    stronger: EngineConfig | None = None
    samples: int = 16
    rule: RuleOptions = RuleOptions("race")  # noqa: RUF009
    temperature: float = 1.0
    grader: str = "short"

    @property
    def keep_text(self) -> bool:
        """Whether the first answer goes out whatever the decision, so that it can be streamed at once."""
        return self.order == ("flag",)


@dataclass(frozen=True)
class ServicePlan:
    model: str  # as the user named it
    config: EngineConfig
    policy: Policy
    signals: Signals
    guarantee: Guarantee
    fallbacks: Fallbacks
    cannot_score: str | None = None  # why the signals cannot be had of an answer that exists

    @property
    def states_confidence(self) -> bool:
        """Whether the answers to plain questions were fitted on with a confidence written in them."""
        fitted = self.policy.holds_for
        return fitted.mode == "verbal" and bool(fitted.wording or self.signals.options.stated == "text")

    @property
    def notes(self) -> list[str]:
        """What the user must know at the start."""
        policy, guarantee, notes = self.policy, self.guarantee, list(self.signals.notes)
        if policy.threshold is None:
            notes.append(
                f"Policy {policy.id} has no threshold, so no reply will have the decision `answer`. "
                f"{policy.guarantee['reason']}"
            )
        else:
            notes.append(
                f"Policy {policy.id} answers from a confidence of {policy.threshold:.3f}, at a risk of "
                f"{policy.risk * 100:g}%. Below that: {', then '.join(self.fallbacks.order)}."
            )
        if guarantee.uses_prompt:
            is_bare = self.signals.options.prompt.text == AnswerPrompt().text
            prompted = "" if is_bare else " under a prompt, so a lone user message is put in that prompt"
            notes.append(
                f"The policy was fitted on plain questions{prompted}. Longer conversations are answered as "
                "they stand, outside the guarantee."
            )
        if self.signals.options.prompt.system:
            notes.append("The policy was fitted with a --system-prompt, which begins every conversation.")
        if not policy.holds_for.sampling:
            notes.append(
                "The policy does not know how its answers were sampled. It is taken to hold at temperature "
                f"{guarantee.sampling.temperature:g}; if not, set --temperature, --top-p and --max-tokens."
            )
        if guarantee.other_model:
            notes.append(
                f"The policy was fitted on answers of {guarantee.other_model}, so it holds for /v1/score "
                f"alone. If that is another name of {self.model}, fit it again with --column model=."
            )
        return notes
