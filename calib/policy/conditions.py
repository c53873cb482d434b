"""What a policy holds for, and what its signals cost, from the run folders that made its input."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from os import PathLike
from typing import Any, NamedTuple

from calib.errors import InputError
from calib.storage import Location
from calib.traces.parts import find_parts

SAMPLING = ("temperature", "top_p", "top_k", "max_tokens")
FINGERPRINTS = tuple(
    f"{role}_{kind}" for role in ("model", "adapter") for kind in ("files", "digest", "revision")
)
# Signals mean something else under another of these, so inputs may not mix them.
UNMIXABLE = ("model", "scoring_model", "adapter", "signal_options")


@dataclass(frozen=True)
class Conditions:
    """None is not known: the input was no run folder, or its runs differed in what `mixed` names."""

    model: str | None = None  # the one that answered
    mode: str | None = None
    prompt: dict[str, Any] | None = None
    sampling: dict[str, Any] | None = None
    template_args: dict[str, Any] | None = None
    answer_with: str | None = None
    wording: str | None = None
    system_prompt: str | None = None
    conversations: bool | None = None  # most rows were; else they were questions, under a prompt
    scoring_model: str | None = None  # the one that gave the signals; the rest is about it
    adapter: str | None = None
    fingerprints: dict[str, str] | None = None
    elicitation: dict[str, Any] | None = None
    signal_options: dict[str, Any] | None = None
    computed: list[str] | None = None  # the columns that it gave; any other came with the input
    mixed: list[str] = field(default_factory=list)

    def differences(self, other: "Conditions") -> list[str]:
        """The conditions that both know, and that differ. Weights are known by content, where they can be."""
        own, theirs = self._known(), other._known()
        prints, their_prints = own.pop("fingerprints", {}), theirs.get("fingerprints", {})
        same = {name: prints[name] == their_prints[name] for name in prints.keys() & their_prints.keys()}
        verdicts = {name: own[name] == theirs[name] for name in own if name in theirs}
        for name, role in (("scoring_model", "model"), ("adapter", "adapter")):
            known = [alike for key, alike in same.items() if key.startswith(role)]
            verdicts[name] = all(known) if known else verdicts.get(name, True)
        if self.model and self.model == self.scoring_model and other.model == other.scoring_model:
            verdicts["model"] = verdicts["scoring_model"]
        return [name for name, alike in verdicts.items() if not alike]

    def _known(self) -> dict[str, Any]:
        known = {name: value for name, value in asdict(self).items() if value is not None and name != "mixed"}
        return {"adapter": None} | known if self.scoring_model else known


class Cost(NamedTuple):
    """Of one answer, beyond writing it."""

    tokens: float = 0
    passes: float = 0


# For each signal, the pieces of work that it needs, by name. Signals that name the same piece share it.
Costs = dict[str, dict[str, Cost]]


def conditions_of(inputs: Sequence[Any], *, mixable: bool = False) -> Conditions:
    """Of the runs among `inputs`. Unless `mixable`, raises InputError if no policy holds for them all."""
    return _merged([_conditions(run, frozenset()) for run in _runs(inputs)], () if mixable else UNMIXABLE)


def costs_of(inputs: Sequence[Any], seen: frozenset[Location] = frozenset()) -> Costs:
    """What the runs among `inputs`, and the runs that they read, measured."""
    costs: Costs = {}
    for run in (run for run in _runs(inputs) if run not in seen):
        config, summary = (_read(run / name) for name in ("config.json", "summary.json"))
        costs |= costs_of(_inputs(run, config), seen | {run})
        if "elicitation" in config.get("resolved", {}) or config.get("settings", {}).get("mode") == "verbal":
            costs["confidence"] = {"verbal": Cost(1, 1)}
        costs |= parse_costs(summary.get("signal_costs", {}))
    return costs


def parse_costs(stored: Mapping[str, Any]) -> Costs:
    return {
        signal: {name: Cost(**cost) for name, cost in pieces.items()} for signal, pieces in stored.items()
    }


def answering_conditions(settings: Mapping[str, Any], resolved: Mapping[str, Any]) -> Conditions:
    """How a run of `generate` writes its answers."""
    names = ("model", "mode", "template_args", "answer_with", "wording", "system_prompt")
    given: dict[str, Any] = {name: settings.get(name) for name in names}
    return Conditions(
        prompt=resolved.get("prompt_text"),
        sampling={name: settings.get(name) for name in SAMPLING},
        **given,
    )


def _conditions(run: Location, seen: frozenset[Location]) -> Conditions:
    config = _read(run / "config.json")
    settings, resolved = config.get("settings", {}), config.get("resolved", {})
    if "holds_for" in resolved:
        return Conditions(**resolved["holds_for"])
    earlier = [source for source in _runs(_inputs(run, config)) if source not in seen]
    found = _merged([_conditions(source, seen | {run}) for source in earlier])
    if config.get("job") == "generate":
        found = answering_conditions(settings, resolved)
    return _after_scoring(found, settings, resolved) if config.get("job") in ("generate", "score") else found


def _after_scoring(
    before: Conditions, settings: Mapping[str, Any], resolved: Mapping[str, Any]
) -> Conditions:
    """The input's signals stay where a run computes no others, and so does what they mean."""
    computed = resolved.get("signals", ["confidence"] * (settings.get("mode") != "reasoning"))
    prints = {name: resolved[name] for name in FINGERPRINTS if name in resolved}
    own = Conditions(
        scoring_model=settings.get("model"), adapter=settings.get("adapter"), fingerprints=prints
    )
    options = before.signal_options or {}
    found, used_model = before, "signals" not in resolved or "model_runs" in resolved
    if used_model and (not before.scoring_model or "scoring_model" in before.differences(own)):
        found = replace(before, scoring_model=own.scoring_model, adapter=own.adapter, fingerprints=prints)
        found, options = replace(found, elicitation=resolved.get("elicitation"), computed=None), {}
    elif "confidence" in computed:
        found = replace(
            before, adapter=own.adapter, fingerprints=prints, elicitation=resolved.get("elicitation")
        )
        options = {name: value for name, value in options.items() if name != "stated"}
    return replace(
        found,
        signal_options=options | resolved.get("signal_options", {}) or None,
        computed=sorted({*(found.computed or ()), *computed}),
    )


def _merged(all_found: Sequence[Conditions], unmixable: Sequence[str] = ()) -> Conditions:
    merged = Conditions()
    for found in all_found:
        differing = merged.differences(found)
        if name := next((name for name in unmixable if name in differing), None):
            raise InputError(
                f"The input runs differ in their {name.replace('_', ' ')} ({getattr(merged, name)} and "
                f"{getattr(found, name)}), and a policy holds for one. Give them one at a time."
            )
        mixed = sorted({*merged.mixed, *found.mixed, *differing})
        merged = Conditions(**found._known() | merged._known() | dict.fromkeys(mixed), mixed=mixed)
    return merged


def _runs(inputs: Sequence[Any]) -> Iterator[Location]:
    """Tables in memory, plain files and what has since been deleted are no runs."""
    for source in inputs:
        if isinstance(source, str | Location | PathLike):
            with suppress(InputError):
                yield from dict.fromkeys(part.origin for part in find_parts([str(source)]) if part.of_run)


def _inputs(run: Location, config: dict[str, Any]) -> list[str]:
    """A relative path was relative to where that job was started, which is most often above its folder."""
    above = [Location(run.address.rsplit("/", depth)[0]) for depth in range(1, run.path.count("/"))]
    found = []
    for source in config.get("settings", {}).get("inputs", ()):
        relative = not source.startswith(("/", "~")) and "://" not in source
        places = (str(folder / source) for folder in above if relative and (folder / source).matches())
        found.append(next(places, source))
    return found


def _read(file: Location) -> dict[str, Any]:
    return file.read_json() if file.exists() else {}
