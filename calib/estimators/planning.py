"""From estimators' names and a policy to the `Signals` that computes them, or the reason why none can."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

from calib.engines.protocol import EngineConfig
from calib.engines.registry import Ability, can, prefer, require
from calib.errors import InputError
from calib.estimators.options import SignalOptions
from calib.estimators.prompt import earlier_prompt
from calib.estimators.protocol import OF_TOKENS, Estimator, Evidence
from calib.estimators.registry import ESTIMATORS, find_estimator
from calib.estimators.requirements import able_engine, check_weights, with_meaning_models
from calib.estimators.signals import Signals
from calib.policy.conditions import Conditions
from calib.policy.model import Policy
from calib.sampling.confidence import ConfidenceReader
from calib.sampling.options import confidence_reader, load_chat
from calib.traces.schema import SIGNAL_PREFIX
from calib.verbal.prompts import parse_prompt
from calib.verbal.scale import Scale

FLAGS = {
    "samples": "--draws",
    "entailment_model": "--entailment-model",
    "embedding_model": "--embedding-model",
}


@dataclass(frozen=True)
class Wanted:
    estimators: dict[str, Estimator]
    needs: frozenset[Evidence]
    policy: Policy | None

    @classmethod
    def of(
        cls, names: Sequence[str], policy: Policy | None, columns: Collection[str] = (), stated: bool = False
    ) -> Self:
        """`columns` are the rows' own. With `stated`, they get a stated confidence whatever else is named."""
        names = list(names)
        fitted = policy.holds_for if policy else Conditions()
        for column in policy.signals if policy else ():
            name = column.removeprefix(SIGNAL_PREFIX)
            # A column that no run of ours is known to have computed may be the user's, or another model's.
            is_ours = column in fitted.computed if fitted.computed is not None else bool(fitted.scoring_model)
            may_be_ours = not fitted.computed and column not in columns
            if name in ESTIMATORS and name != column and (is_ours or may_be_ours):
                names.append(name)
            elif column == "confidence" and is_ours and stated_form(fitted):
                stated = True
            elif column not in columns:
                raise InputError(
                    f"The policy reads the column {column!r}, which its model did not compute and these rows "
                    "lack. Add it to the input, or fit a policy without it."
                )
        estimators = {name: find_estimator(name) for name in names}
        needs = {need for estimator in estimators.values() for need in estimator.needs}
        return cls(estimators, frozenset(needs | {Evidence.STATED} if stated else needs), policy)

    @property
    def fixed(self) -> dict[str, Any]:
        """The options that the policy decides."""
        if not self.policy:
            return {}
        fitted = self.policy.holds_for
        form = {"stated": stated_form(fitted)} if stated_form(fitted) else {}
        return form | (fitted.signal_options or {})

    def options(self, defaults: SignalOptions, chosen: Mapping[str, Any]) -> SignalOptions:
        """The defaults, then what the user has chosen, then what the policy decides."""
        chosen = {name: value for name, value in chosen.items() if value is not None}
        options = with_meaning_models(replace(defaults, **chosen), self.needs)
        for name in chosen.keys() & self.fixed.keys():
            if getattr(options, name) != self.fixed[name]:
                raise InputError(
                    f"The policy was fitted with {FLAGS[name]} {self.fixed[name] or 'unset'}. Leave that out."
                )
        return options.updated(self.fixed)


def plan_signals(
    config: EngineConfig,
    estimators: Sequence[str] = (),
    policy: Policy | None = None,
    *,
    generating: bool = False,
    columns: Collection[str] = (),
) -> Signals:
    """With default options. If `generating`, the answers will come with their completions' tokens."""
    wanted = Wanted.of(estimators, policy, columns)
    given = OF_TOKENS if generating else frozenset()
    defaults = SignalOptions(earlier_prompt(config, policy.holds_for)) if policy else SignalOptions()
    return settle(config, wanted, wanted.options(defaults, {}), given, given)


def settle(
    config: EngineConfig,
    wanted: Wanted,
    options: SignalOptions,
    given: frozenset[Evidence],
    at_hand: Collection[Evidence],
    reader: ConfidenceReader | None = None,
    **reading: Any,
) -> Signals:
    """Choose the engine. All answers come with the evidence that is `given`, and some with that `at_hand`.

    A stated confidence is read by `reader`, or else by one that is made with the keywords in `reading`.
    """
    needs, fixed = wanted.needs, wanted.fixed
    config = able_engine(config, wanted.estimators, at_hand)
    if Evidence.ENTROPIES in needs:
        if fixed.get("entropy") == "all tokens":
            config = require(config, Ability.READS_ALL_TOKENS, "The policy's entropy")
        elif Evidence.ENTROPIES not in given:  # generating is worth the faster engine
            config = prefer(config, Ability.READS_ALL_TOKENS)
        if not can(config, Ability.READS_ALL_TOKENS):
            options = replace(options, entropy="top 20")
    if Evidence.STATED in needs and fixed.get("stated") == "levels":
        config = require(config, Ability.READS_ANY_TOKEN, "The policy's stated confidence")
    if not (chat := load_chat(config)):
        options = replace(options, stated="text")
    reads_levels = Evidence.STATED in needs and options.stated == "levels"
    if wanted.policy and needs:
        reads_own = {"confidence", f"{SIGNAL_PREFIX}verbal"}.intersection(wanted.policy.signals)
        check_weights(wanted.policy.holds_for, config, bool(reads_own) or options.prompt.use_adapter)
    if chat and reads_levels:
        reader = reader or confidence_reader(config, chat, **reading)
        reader = _as_fitted(reader, wanted.policy.holds_for) if wanted.policy else reader
    return Signals(
        config, wanted.estimators, needs, options, given, reader if reads_levels else None, wanted.policy
    )


def outside_policy(fitted: Conditions, now: Conditions) -> list[str]:
    """A note, if the answers are not written as those were that the policy was fitted on."""
    writing = ("model", "mode", "prompt", "sampling", "template_args", "answer_with", "wording")
    differing = [name.replace("_", " ") for name in fitted.differences(now) if name in writing]
    if not differing:
        return []
    return [
        f"These answers differ in their {' and '.join(differing)} from those that the policy was fitted on, "
        "so its threshold's guarantee does not cover them. Check it with `calib evaluate --policy`."
    ]


def stated_form(fitted: Conditions) -> str | None:
    """How a run of ours gave the `confidence` that a policy was fitted on. None if none did."""
    if recorded := (fitted.signal_options or {}).get("stated"):
        return recorded
    if fitted.elicitation:
        return "levels"
    if fitted.mode != "verbal":
        return None
    return "levels" if fitted.fingerprints and not fitted.wording else "text"


def _as_fitted(reader: ConfidenceReader, fitted: Conditions) -> ConfidenceReader:
    if stated_form(fitted) != "levels":
        return reader
    stored = dict(fitted.elicitation or {"prompt": fitted.prompt})
    if stored.pop("template_args", reader.elicitation.template_args) != reader.elicitation.template_args:
        raise InputError(
            f"The policy was fitted with other --template-args: {fitted.template_args}. Set those."
        )
    stored["prompt"] = parse_prompt(stored["prompt"], "the policy")
    if scale := stored.get("scale"):
        stored["scale"] = Scale(scale["name"], tuple(scale["token_ids"]))
    return replace(reader, elicitation=replace(reader.elicitation, **stored))
