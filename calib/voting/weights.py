"""Which alpha, beta and position a model votes with, and where they came from."""

from dataclasses import dataclass, field
from typing import Any

from calib.errors import InputError
from calib.storage import Location
from calib.voting.presets import PRESETS, Preset, preset_of
from calib.voting.rules import Cdg
from calib.voting.sample_set import SampleSet
from calib.voting.untuned import untuned_cdg


@dataclass
class Weights:
    """Given values come first, then a sweep's, then a preset's, then what the traces support."""

    given: dict[str, float] = field(default_factory=dict)
    swept: list[dict[str, Any]] = field(default_factory=list)  # the `models` of a sweep's summary
    preset: str | None = None

    @property
    def positions(self) -> set[float]:
        """Every position that a model might get: gains are computed before the models are known."""
        options = [Cdg()._asdict(), *(model["best"] for model in self.swept)]
        return {(option | self.given)["position_pct"] for option in options}

    def preset_for(self, sample_set: SampleSet) -> Preset | None:
        return PRESETS[self.preset] if self.preset else preset_of(sample_set.model)

    def choose(self, sample_set: SampleSet) -> tuple[Cdg, str]:
        """The weights, and the source of beta."""
        if swept := self._sweep_of(sample_set) or (self.swept[0] if len(self.swept) == 1 else None):
            cdg, source = Cdg(**swept["best"]), f"sweep of {swept['name']}"
            if swept["name"] == sample_set.system:
                source = "sweep on this data set" if sample_set.dataset in swept["datasets"] else "sweep"
        elif preset := self.preset_for(sample_set):
            cdg, source = Cdg(beta=float(preset.beta)), "preset"
        elif self.given:
            cdg, source = Cdg(), "default"
        else:
            return untuned_cdg(sample_set), "untuned"
        return cdg._replace(**self.given), "given" if "beta" in self.given else source

    def is_unproven(self, sample_set: SampleSet) -> bool:
        """Whether its weights were swept on these very questions, and did not win on held-out ones."""
        swept = self._sweep_of(sample_set)
        if not swept or sample_set.dataset not in swept["datasets"] or "beta" in self.given:
            return False
        gain = swept["held_out_minus_majority"]
        return not (gain and gain[1] > 0)

    def _sweep_of(self, sample_set: SampleSet) -> dict[str, Any] | None:
        return next((model for model in self.swept if model["name"] == sample_set.system), None)


def read_sweep(source: str) -> list[dict[str, Any]]:
    """Each model's result, from a sweep's folder or its summary.json."""
    location = Location.of(source)
    file = location if location.name.endswith(".json") else location / "summary.json"
    summary = file.read_json() if file.exists() else None
    if not isinstance(summary, dict) or summary.get("job") != "sweep":
        raise InputError(f"--sweep {source} is not a finished sweep. Give the --out folder of `calib sweep`.")
    return summary["models"]
