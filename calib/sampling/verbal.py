"""Verbal mode: an answer, and the confidence that the model puts on it."""

from dataclasses import dataclass, replace
from functools import partial
from itertools import compress
from typing import cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from calib.engines.protocol import Engine, Sampling, TokenEngine
from calib.grading.stated import parse_confidence
from calib.sampling.asking import Asking
from calib.storage import Location
from calib.traces.schema import Status, with_columns
from calib.verbal.elicitation import Elicitation
from calib.verbal.prompts import STOP, Prompt, strip_confidence
from calib.verbal.scale import CUE, ScaleName


@dataclass(frozen=True)
class Scorer:
    """Who gives a confidence. Two that differ must differ in name, or they could not be compared."""

    adapter: str | None = None
    merged: str | None = None  # the model's folder, if an adapter was merged into it
    model: str | None = None  # where it may not be the one that answered
    details: tuple[str, ...] = ()

    def name(self, answering_model: str) -> str:
        trained = (("merged", self.merged), ("adapter", self.adapter))
        parts = [f"{kind} {_short_name(folder)}" for kind, folder in trained if folder] or ["base"]
        if self.model and Location.of(self.model) != Location.of(answering_model):
            parts.append(f"model {self.model}")
        return ", ".join([*parts, *self.details])


@dataclass(frozen=True)
class ConfidenceReader:
    """Reads the distribution over confidence levels that follows an answer, in one more step."""

    elicitation: Elicitation
    scorer: Scorer

    def read(self, engine: TokenEngine, rows: pa.Table) -> pa.Table:
        """`rows` needs `question` and `response`. One that cannot be read gets a null confidence."""
        pairs = list(zip(rows["question"].to_pylist(), rows["response"].to_pylist(), strict=True))
        readable = np.array([bool(question) and response is not None for question, response in pairs], bool)
        prompts = [self.elicitation.confidence_ids(engine.chat, *pair) for pair in compress(pairs, readable)]
        scale = self.elicitation.scale
        logprobs = np.full((len(rows), len(scale.token_ids)), np.nan)
        logprobs[readable] = engine.logprobs(prompts, scale.token_ids, self.scorer.adapter is not None)
        readouts = scale.read(logprobs, self.elicitation.readout)
        columns = {name: pa.array(values, mask=np.isnan(values)) for name, values in readouts.items()}
        rows = _attributed(with_columns(rows, **columns), self.scorer)
        # Logits that overflow here did so for the answer too, which must then get no label.
        broken = np.isnan(readouts["confidence"]) & readable
        broken[readable] &= np.array([len(prompt) < engine.max_length for prompt in prompts], bool)
        if broken.any():
            rows = with_columns(rows, status=pc.if_else(broken, Status.ENGINE_ERROR.value, rows["status"]))
        return rows


@dataclass(frozen=True)
class VerbalPlan:
    """With `wording` the model writes its confidence and that text is parsed; else `reader` gives it."""

    prompt: Prompt
    sampling: Sampling
    reader: ConfidenceReader | None = None  # None for an engine that gives text only
    wording: ScaleName | None = None
    seed: int = 0
    answering_adapter: str | None = None

    @property
    def asking(self) -> Asking:
        scale = self.wording or (self.reader.elicitation.scale.name if self.reader else "percent")
        stop = tuple(text for text in STOP if text != CUE or not self._parses_text)
        return Asking(
            partial(self.prompt.messages, scale=scale),
            replace(self.sampling, stop=stop),
            self.prompt.prefill,
            self.seed,
            self.answering_adapter is not None,
        )

    def sample(self, engine: Engine, rows: pa.Table) -> pa.Table:
        rows = self.asking.sample(engine, rows)
        texts = rows["response"].to_pylist()
        rows = with_columns(rows, response=[text and strip_confidence(text) for text in texts])
        if self.reader:
            rows = self.reader.read(cast(TokenEngine, engine), rows)
            if not self._parses_text:
                return rows
        stated = [parse_confidence(text) if text else None for text in texts]
        rows = with_columns(rows, confidence=stated, reply=pa.array(texts, pa.string()))
        merged = self.reader.scorer.merged if self.reader else None
        wording = f"{self.wording or 'percent'} text"
        return _attributed(rows, Scorer(self.answering_adapter, merged, details=(wording,)))

    @property
    def _parses_text(self) -> bool:
        return self.wording is not None or self.reader is None


def _short_name(source: str) -> str:
    """The folder's name; for the `adapter` or `merged` folder of a run, the run's."""
    folder = Location.of(source)
    return folder.parent.name if folder.name in ("adapter", "merged") else folder.name


def _attributed(rows: pa.Table, scorer: Scorer) -> pa.Table:
    """Record who gave the confidences, and which are missing."""
    before = rows["status"].to_pylist() if "status" in rows.column_names else [None] * len(rows)
    status = [
        (Status.OK if has_confidence else Status.NO_CONFIDENCE)
        if was in (None, Status.OK, Status.NO_CONFIDENCE)
        else was
        for was, has_confidence in zip(before, rows["confidence"].is_valid().to_pylist(), strict=True)
    ]
    return with_columns(
        rows,
        scorer=[scorer.name(model) for model in rows["model"].to_pylist()],
        adapter=pa.array([scorer.adapter] * len(rows), pa.string()),
        status=status,
    )
