"""Planning the signals of answers that are about to be written."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from calib.engines.protocol import EngineConfig
from calib.engines.registry import Ability, can
from calib.estimators.options import SignalOptions
from calib.estimators.planning import Wanted, outside_policy, settle
from calib.estimators.prompt import AnswerPrompt
from calib.estimators.protocol import OF_TOKENS
from calib.estimators.signals import Signals
from calib.policy.conditions import Conditions
from calib.policy.model import Policy
from calib.sampling.answers import Answerer
from calib.sampling.verbal import VerbalAnswerer


def plan_generated(
    config: EngineConfig,
    answerer: Answerer | VerbalAnswerer,
    names: Sequence[str],
    policy: Policy | None,
    now: Conditions,
    chosen: Mapping[str, Any],
    samples: int = 1,
) -> tuple[Signals, Answerer | VerbalAnswerer]:
    """Also gives the answerer that collects their evidence. `samples` is how many a question gets."""
    verbal = answerer if isinstance(answerer, VerbalAnswerer) else None
    wanted = Wanted.of(names, policy, ["confidence"] * bool(verbal), stated=bool(verbal))
    prompt, held = AnswerPrompt.of(answerer, now.prompt or {}), samples > 1 and not chosen.get("samples")
    own = replace(answerer.sampling, token_confidence=False)
    defaults = SignalOptions(
        prompt,
        stated="text" if verbal and verbal.wording else "levels",
        samples=samples if held else SignalOptions.samples,
        samples_held=held,
        sampling=own if held else replace(own, temperature=1.0, top_p=1.0, top_k=0),
    )
    options = replace(wanted.options(defaults, chosen), imported=())
    # Under another prompt than the policy's, the tokens are read again, as they were when it was fitted.
    given = frozenset() if options.prompt != prompt and can(config, Ability.READS_ANY_TOKEN) else OF_TOKENS
    signals = settle(config, wanted, options, given, given, verbal.reader if verbal else None)
    notes = outside_policy(policy.holds_for, now) if policy else []
    answerer = replace(answerer, sampling=signals.sampling(answerer.sampling))
    if isinstance(answerer, VerbalAnswerer):
        answerer = replace(answerer, reads_confidence=bool(answerer.wording))
    return replace(signals, seed=answerer.seed, comparing_dtype=config.dtype, notes=notes), answerer
