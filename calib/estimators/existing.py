"""Planning the signals of answers that exist, for `score` in a job and in Python."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import pyarrow as pa

from calib.engines.protocol import EngineConfig
from calib.engines.registry import Ability, can, require
from calib.errors import InputError
from calib.estimators.options import DEFAULT_SAMPLING, IMPORTED, SAMPLE_OPTIONS, SignalOptions
from calib.estimators.planning import Wanted, outside_policy, settle
from calib.estimators.prompt import earlier_prompt
from calib.estimators.protocol import OF_SAMPLES, Evidence
from calib.estimators.registry import ESTIMATORS
from calib.estimators.samples import SAMPLE_ANSWERS
from calib.estimators.signals import Signals
from calib.estimators.stored import AnswerIndex, Holdings
from calib.policy.conditions import Conditions
from calib.policy.model import Policy
from calib.traces.schema import SIGNAL_PREFIX

READING: Any = {
    "required": ["question", "response"],
    "uses": ["messages", "context", SAMPLE_ANSWERS],
    "apart": (),
}
CHARACTERS_PER_TOKEN = 2  # fewer than in most texts, so that samples have room


class ExistingAnswers:
    """Show `index` every batch, then `plan`. `earlier` describes the runs that wrote the answers."""

    def __init__(
        self, names: Sequence[str], policy: Policy | None, earlier: Conditions, has_adapter: bool
    ) -> None:
        # An adapter is there to state a confidence.
        self.names = [*names, *["verbal"] * bool(names and has_adapter)]
        self.policy, self.earlier = policy, earlier
        read = (column.removeprefix(SIGNAL_PREFIX) for column in (policy.signals if policy else ()))
        possible = Wanted.of([*self.names, *filter(ESTIMATORS.__contains__, read)], None)
        self.index = AnswerIndex(keeps_samples=bool(OF_SAMPLES & possible.needs))

    def plan(
        self,
        holdings: Holdings,
        make_config: Callable[[], EngineConfig | None],
        chosen: Mapping[str, Any],
        *,
        max_tokens: int | None = None,
        seed: int = 0,
        dtype: str = "auto",
        **reading: Any,
    ) -> Signals:
        """The model is looked for only if the answers lack some evidence."""
        is_plain = not (self.names or self.policy)
        wanted = Wanted.of(self.names, self.policy, holdings.columns, stated=is_plain)
        options = self._options(wanted, holdings, chosen, max_tokens)
        at_hand, given = self._held(options, holdings)
        if wanted.needs - given and (config := make_config()):
            config = require(config, Ability.READS_ANY_TOKEN, "score") if is_plain else config
            if "prompt" not in wanted.fixed and wanted.needs - {Evidence.STATED}:
                options = replace(options, prompt=earlier_prompt(config, self.earlier, reading.get("prompt")))
            signals = settle(config, wanted, options, given, at_hand, **reading)
        elif lacking := wanted.needs - at_hand:
            names = [name for name, one in wanted.estimators.items() if lacking.intersection(one.needs)]
            raise InputError(
                f"Name a model with --model. It is needed for {', '.join(names) or 'the confidence'}."
            )
        else:
            signals = Signals(None, wanted.estimators, wanted.needs, options, given, policy=self.policy)
        notes = outside_policy(self.policy.holds_for, self.earlier) if self.policy else []
        can_read = signals.config and can(signals.config, Ability.READS_ANY_TOKEN)
        for need in (wanted.needs - given).intersection(signals.imported_only if can_read else IMPORTED):
            notes.append(f"Some answers have no {IMPORTED[need]}, and get no signal from it.")
        is_own = self.earlier.mode == "reasoning" and bool(self.earlier.fingerprints)
        return replace(signals, seed=seed, comparing_dtype=dtype, imported_has_end_token=is_own, notes=notes)

    def with_samples(self, batch: pa.Table, signals: Signals) -> pa.Table:
        """The batch with the samples that it is to be compared with, as far as the input holds them."""
        if signals.needs.isdisjoint(OF_SAMPLES):
            return batch
        if signals.options.samples_held and self.index.found.usual_samples > 1:
            return self.index.with_samples(batch)
        if SAMPLE_ANSWERS in batch.column_names and not _drawn_alike(signals.options, self.earlier):
            return batch.drop_columns(SAMPLE_ANSWERS)
        return batch

    def _options(
        self, wanted: Wanted, holdings: Holdings, chosen: Mapping[str, Any], max_tokens: int | None
    ) -> SignalOptions:
        imported = tuple(column for column in IMPORTED.values() if column in holdings.columns)
        room = 1 << (holdings.longest_response // CHARACTERS_PER_TOKEN).bit_length()
        limit = (self.earlier.sampling or {}).get("max_tokens") or max(DEFAULT_SAMPLING.max_tokens, room)
        defaults = SignalOptions(imported=imported, sampling=replace(DEFAULT_SAMPLING, max_tokens=limit))
        if chosen.get("samples") is None:
            defaults = _with_held_samples(defaults, holdings, self.earlier)
        if max_tokens:
            defaults = replace(
                defaults, sampling=replace(defaults.sampling, max_tokens=max_tokens, thinking_tokens=0)
            )
        options = wanted.options(defaults, chosen)
        fitted = self.policy.holds_for if self.policy else Conditions()
        if (
            fitted.model
            and fitted.model == fitted.scoring_model
            and self.earlier.model in (None, fitted.model)
        ):
            return replace(options, imported=imported)  # both are the answering model's own
        return options

    def _held(self, options: SignalOptions, holdings: Holdings) -> tuple[set[Evidence], frozenset[Evidence]]:
        """The evidence that some of the answers hold, and that which all do."""
        some = {
            need for need, column in IMPORTED.items() if column in holdings.columns & set(options.imported)
        }
        every = {need for need in some if IMPORTED[need] not in holdings.gaps}
        if options.samples_held and holdings.usual_samples > 1:
            some, every = some | OF_SAMPLES, every | OF_SAMPLES if holdings.fewest_samples > 1 else every
        elif SAMPLE_ANSWERS in holdings.columns and _drawn_alike(options, self.earlier):
            some, every = some | OF_SAMPLES, every if SAMPLE_ANSWERS in holdings.gaps else every | OF_SAMPLES
        return some, frozenset(every)


def _with_held_samples(options: SignalOptions, holdings: Holdings, earlier: Conditions) -> SignalOptions:
    if holdings.usual_samples > 1:
        known = {name: value for name, value in (earlier.sampling or {}).items() if value is not None}
        sampling = replace(options.sampling, **known if known.get("temperature") else {})
        return replace(options, samples=holdings.usual_samples, samples_held=True, sampling=sampling)
    recorded = (earlier.signal_options or {}) if SAMPLE_ANSWERS in holdings.columns else {}
    return options.updated({name: recorded[name] for name in SAMPLE_OPTIONS if name in recorded})


def _drawn_alike(options: SignalOptions, earlier: Conditions) -> bool:
    """Whether an earlier run drew its samples as this one would. Those of a plain table are trusted."""
    now, then = options.record(OF_SAMPLES, uses_model=False), earlier.signal_options or {}
    return all(then.get(name, now[name]) == now[name] for name in SAMPLE_OPTIONS)
