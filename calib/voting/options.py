"""What a vote can be asked, as plain values."""

from dataclasses import dataclass
from functools import cached_property

from calib.errors import InputError
from calib.voting.features import WINDOW
from calib.voting.presets import PRESETS
from calib.voting.rules import Cdg
from calib.voting.stopping import CONSENSUS, LANES, WARM_UP, RuleOptions
from calib.voting.studies import ABLATED_POSITIONS
from calib.voting.weights import Weights, read_sweep


@dataclass(frozen=True)
class VoteOptions:
    """Each is the setting of `calib vote` of the same name."""

    alpha: float | None = None
    beta: float | None = None
    position_pct: float | None = None
    sweep: str | None = None
    preset: str | None = None
    exact_answers: bool = False
    grader: str | None = None
    window: int = WINDOW
    budget: int | None = None
    repeats: int = 5
    seed: int = 0
    consensus: float = CONSENSUS
    lanes: int = LANES
    warm_up: int = WARM_UP
    max_loss: float | None = None

    def __post_init__(self) -> None:
        for name in ("window", "budget", "repeats", "lanes", "warm_up"):
            if (value := getattr(self, name)) is not None and value < 1:
                raise InputError(f"{name} must be at least 1, not {value}.")
        if self.max_loss is not None and self.max_loss < 0:
            raise InputError(f"max_loss must be at least 0, not {self.max_loss}.")
        if not 0.5 < self.consensus < 1:
            raise InputError(f"consensus must lie between 0.5 and 1, not {self.consensus}.")
        if self.position_pct is not None and not 0 < self.position_pct <= 100:
            raise InputError(f"position_pct must lie between 0 and 100, not {self.position_pct}.")
        if self.preset is not None and self.preset not in PRESETS:
            raise InputError(f"Unknown preset {self.preset!r}. Choose from: {', '.join(PRESETS)}.")

    @cached_property
    def weights(self) -> Weights:
        given = {name: value for name in Cdg._fields if (value := getattr(self, name)) is not None}
        return Weights(given, read_sweep(self.sweep) if self.sweep else [], self.preset)

    @property
    def positions(self) -> list[float]:
        """Those whose gains must be computed as the tokens are read."""
        return sorted({*ABLATED_POSITIONS, *self.weights.positions})

    @property
    def rule_options(self) -> RuleOptions:
        return RuleOptions(
            consensus=self.consensus, lanes=self.lanes, warm_up=self.warm_up, window=self.window
        )
