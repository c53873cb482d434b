"""What signals require of an engine, a model and a policy, checked before any work."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

from calib.engines.protocol import EngineConfig
from calib.engines.registry import Ability, can, require
from calib.errors import InputError
from calib.estimators.options import SignalOptions
from calib.estimators.protocol import OF_SAMPLES, OF_TOKENS, Estimator, Evidence
from calib.models.identity import model_identity
from calib.models.loading import read_model_config, resolve_model
from calib.policy.conditions import Conditions


def able_engine(
    config: EngineConfig, estimators: Mapping[str, Estimator], at_hand: Collection[Evidence]
) -> EngineConfig:
    """`config`, with an engine that can supply the evidence that does not come with the answers."""
    for name, estimator in estimators.items():
        needs, purpose = set(estimator.needs), f"The estimator {name}"
        if Evidence.STATES in needs:
            config = require(config, Ability.READS_STATES, purpose)
        if (needs & OF_TOKENS).difference(at_hand):
            config = require(config, Ability.READS_ANY_TOKEN, f"{purpose}, for answers that exist,")
        if needs & {*OF_TOKENS, Evidence.VERDICT} and not config.engine_args.get("logprobs", True):
            raise InputError(f"{purpose} needs log-probabilities. Leave out --engine-args logprobs=false.")
    return config


def with_meaning_models(options: SignalOptions, needs: Collection[Evidence]) -> SignalOptions:
    """With the names under which workers find them. Refuses one that is absent, unfit or of no use."""
    if options.entailment_model:
        if OF_SAMPLES.isdisjoint(needs):
            raise InputError(
                "--entailment-model compares samples. Add --estimator semantic_entropy or its like."
            )
        entailment_label(options.entailment_model, read_model_config(options.entailment_model))
        options = replace(options, entailment_model=resolve_model(options.entailment_model))
    if options.embedding_model:
        if Evidence.SIMILARITY not in needs:
            raise InputError("--embedding-model gives similarities. Add --estimator degree or cocoa.")
        read_model_config(options.embedding_model)
        options = replace(options, embedding_model=resolve_model(options.embedding_model))
    return options


def entailment_label(name: str, model_config: Mapping[str, Any]) -> int:
    for number, label in (model_config.get("id2label") or {}).items():
        if label.lower().startswith("entail"):
            return int(number)
    raise InputError(
        f"{name} has no label named entailment. Give --entailment-model one such as facebook/bart-large-mnli."
    )


def check_weights(fitted: Conditions, config: EngineConfig, uses_adapter: bool) -> None:
    """Refuses other weights than those whose signals the policy was fitted on."""
    prints = None
    if can(config, Ability.HOLDS_MODEL):
        prints = model_identity("model", config.model) | model_identity("adapter", config.adapter)
    differing = fitted.differences(
        Conditions(scoring_model=config.model, adapter=config.adapter, fingerprints=prints)
    )
    if "scoring_model" in differing:
        raise InputError(
            f"The policy was fitted on the signals of {fitted.scoring_model} as it was then, and "
            f"{config.model} differs. Set --model to that, or fit a policy for this one."
        )
    if "adapter" in differing and uses_adapter:
        fix = f"with the adapter {fitted.adapter} as it was then. Set --adapter to that"
        raise InputError(
            f"The policy was fitted {fix if fitted.adapter else 'without an adapter. Leave out --adapter'}, "
            "or fit a new one."
        )
