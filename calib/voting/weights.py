"""Which alpha, beta and position a model votes with, and where they came from."""

from dataclasses import dataclass, field
from typing import Any

from calib.errors import InputError
from calib.storage import Location
from calib.voting.poll import Poll
from calib.voting.presets import PRESETS, Preset, preset_of
from calib.voting.rules import Cdg


@dataclass
class Weights:
    """Given values come first, then a sweep's, then a preset's, then the untuned defaults."""

    given: dict[str, float] = field(default_factory=dict)
    swept: list[dict[str, Any]] = field(default_factory=list)  # the `models` of a sweep's summary
    preset: str | None = None

    @property
    def positions(self) -> set[float]:
        """Every position that a model might get: gains are computed before the models are known."""
        options = [Cdg()._asdict(), *(model["best"] for model in self.swept)]
        return {(option | self.given)["position_pct"] for option in options}

    def preset_for(self, poll: Poll) -> Preset | None:
        return PRESETS[self.preset] if self.preset else preset_of(poll.model)

    def choose(self, poll: Poll) -> tuple[Cdg, str]:
        """The weights, and the source of beta."""
        cdg, source = Cdg(), "untuned"
        if preset := self.preset_for(poll):
            cdg, source = Cdg(beta=float(preset.beta)), "preset"
        own = [model for model in self.swept if model["name"] == poll.system]
        if own:
            seen = poll.dataset in own[0]["datasets"]
            cdg, source = Cdg(**own[0]["best"]), "sweep on this data set" if seen else "sweep"
        elif len(self.swept) == 1:
            cdg, source = Cdg(**self.swept[0]["best"]), f"sweep of {self.swept[0]['name']}"
        return cdg._replace(**self.given), "given" if "beta" in self.given else source


def read_sweep(source: str) -> list[dict[str, Any]]:
    """Each model's result, from a sweep's folder or its summary.json."""
    location = Location.of(source)
    file = location if location.name.endswith(".json") else location / "summary.json"
    summary = file.read_json() if file.exists() else None
    if not isinstance(summary, dict) or summary.get("job") != "sweep":
        raise InputError(f"--sweep {source} is not a finished sweep. Give the --out folder of `calib sweep`.")
    return summary["models"]
