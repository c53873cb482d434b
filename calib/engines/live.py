"""The work in an engine that holds the model: traces being written, and probabilities being read."""

import math
from array import array
from collections.abc import Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field

from calib.engines.protocol import Completion, Reading, ReadingResult, Request
from calib.engines.tokens import MEASURES, PieceDecoder

CONFIDENCE = MEASURES.index("confidence")


@dataclass(eq=False)
class LiveTrace:
    request: Request
    prompt: list[int]
    allowed_tokens: int  # the request's, with any room for thinking
    max_tokens: int  # those, or what the context leaves
    opening: str = ""  # the mark with which the prompt opened the thinking
    future: Future[Completion] = field(default_factory=Future)
    tokens: array = field(default_factory=lambda: array("i"))
    confidence: array = field(default_factory=lambda: array("f"))
    measures: array = field(default_factory=lambda: array("f"))
    window_sum: float = 0.0
    decoder: PieceDecoder | None = None  # for `on_text`
    unsent: str = ""

    def add_measures(self, measures: Sequence[float]) -> None:
        self.add_confidence(measures[CONFIDENCE])
        self.measures.extend(measures)

    def send_text(self) -> None:
        """What may be the beginning of a stop text is held back."""
        if self.decoder and self.request.on_text:
            self.unsent += self.decoder(self.tokens[-1])
            ready = len(self.unsent) - max(map(len, self.request.sampling.stop), default=0)
            if ready > 0:
                self.request.on_text(self.unsent[:ready])
                self.unsent = self.unsent[ready:]

    def add_confidence(self, value: float) -> None:
        self.confidence.append(value)
        if floor := self.request.floor:
            leaving = self.confidence[-floor.window - 1] if len(self.confidence) > floor.window else 0.0
            self.window_sum += self.confidence[-1] - leaving

    @property
    def below_floor(self) -> bool:
        floor = self.request.floor
        return bool(
            floor and len(self.confidence) >= floor.window and self.window_sum < floor.bar * floor.window
        )

    @property
    def is_sound(self) -> bool:
        """Overflowing logits give NaN confidences, and text that means nothing."""
        return math.isfinite(sum(self.confidence))


@dataclass(eq=False)
class LiveReading:
    reading: Reading
    future: Future[ReadingResult] = field(default_factory=Future)


Pending = LiveTrace | LiveReading
