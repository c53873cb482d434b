"""A fitted policy: what it reads, the probability that it gives, and its two files."""

import json
from dataclasses import asdict, dataclass
from functools import cached_property
from hashlib import sha256
from typing import Any

import numpy as np
import pyarrow as pa
import safetensors
import safetensors.numpy

from calib.errors import InputError
from calib.metrics.calibration import Floats
from calib.metrics.recalibration import sigmoid
from calib.policy.conditions import Conditions
from calib.policy.curve import Curve
from calib.policy.probe import Probe
from calib.policy.signals import RAW_CONFIDENCE, is_vector, read_signal, vector_sizes
from calib.storage import Location
from calib.traces.schema import with_columns
from calib.traces.scorers import Scorer

FORMAT_VERSION = 1
POLICY_FILE, ARRAYS_FILE = "policy.json", "policy.safetensors"
FEATURES: dict[str, Any] = {"Curve": Curve, "Probe": Probe}

Feature = Curve | Probe


@dataclass(frozen=True)
class Policy:
    features: dict[str, Feature]  # by the column that each reads
    weights: dict[str, float]
    bias: float
    guarantee: dict[str, Any]  # a `threshold_summary`
    reference: dict[str, Any]  # its confidences when it was fitted, to measure a shift from
    holds_for: Conditions

    @property
    def signals(self) -> list[str]:
        return list(self.features)

    @property
    def threshold(self) -> float | None:
        return self.guarantee["threshold"]

    @property
    def risk(self) -> float:
        return self.guarantee["risk"]

    @cached_property
    def id(self) -> str:
        """The same for policies that give the same confidences."""
        weights = json.dumps([self.weights, self.bias], sort_keys=True)
        return sha256(self._arrays() + weights.encode()).hexdigest()[:8]

    @property
    def scorer(self) -> Scorer:
        return Scorer(self.holds_for.adapter, policy=self.id)

    def confidence(self, rows: pa.Table) -> Floats:
        """The probability that each answer is right. NaN where a signal is missing or not finite."""
        logits = np.full(len(rows), self.bias)
        for name, feature in self.features.items():
            column = read_signal(rows, name)
            if column.null_count == len(column):
                return np.full(len(rows), np.nan)
            _check_shape(name, feature, column)
            logits += self.weights[name] * feature(column)
        return sigmoid(logits)

    def apply(self, rows: pa.Table) -> pa.Table:
        """`rows` with this policy's `confidence`, null where it has none, and itself as their scorer."""
        confidence = self.confidence(rows)
        if "confidence" in rows.column_names:
            rows = with_columns(rows, **{RAW_CONFIDENCE: read_signal(rows, "confidence").cast(pa.float64())})
        rows = with_columns(rows, confidence=pa.array(confidence, mask=np.isnan(confidence)))
        return self.scorer.attribute(rows)

    def accepts(self, confidence: float | None) -> bool:
        """Never without a confidence, or without a threshold."""
        return confidence is not None and self.threshold is not None and confidence >= self.threshold

    def save(self, folder: Location | str) -> None:
        folder = Location.of(folder)
        (folder / ARRAYS_FILE).write_bytes(self._arrays())
        described = {
            "format_version": FORMAT_VERSION,
            "id": self.id,
            "signals": {
                name: {"feature": type(feature).__name__, "weight": self.weights[name]}
                for name, feature in self.features.items()
            },
            "bias": self.bias,
            **self.guarantee,
            "reference": self.reference,
            "holds_for": asdict(self.holds_for),
        }
        (folder / POLICY_FILE).write_json(described)

    def _arrays(self) -> bytes:
        arrays = {
            f"{name}/{part}": array
            for name, feature in self.features.items()
            for part, array in feature._asdict().items()
        }
        return safetensors.numpy.save(arrays)


def load_policy(source: Location | str) -> Policy:
    """From the run folder of `calib fit`, or the policy.json in it."""
    folder = Location.of(source)
    folder = folder.parent if folder.name == POLICY_FILE else folder
    if missing := [name for name in (POLICY_FILE, ARRAYS_FILE) if not (folder / name).exists()]:
        raise InputError(f"{folder} has no {missing[0]}. Give the run folder of `calib fit`.")
    stored = (folder / POLICY_FILE).read_json()
    try:
        if stored.pop("format_version") > FORMAT_VERSION:
            raise InputError(f"The policy in {folder} was written by a newer calib. Upgrade.")
        arrays = safetensors.numpy.load((folder / ARRAYS_FILE).read_bytes())
        features, weights = {}, {}
        for name, signal in stored.pop("signals").items():
            kind, weights[name] = FEATURES[signal["feature"]], signal["weight"]
            features[name] = kind(*(arrays[f"{name}/{part}"] for part in kind._fields))
        bias, reference, holds_for, fitted_id = map(stored.pop, ("bias", "reference", "holds_for", "id"))
        policy = Policy(features, weights, bias, stored, reference, Conditions(**holds_for))
        if policy.id != fitted_id:
            raise ValueError("its numbers are not those that were fitted")
    except (AttributeError, KeyError, TypeError, ValueError, safetensors.SafetensorError) as error:
        raise InputError(f"The policy in {folder} is damaged ({error!r}). Run `calib fit` again.") from None
    return policy


def _check_shape(name: str, feature: Feature, column: pa.ChunkedArray) -> None:
    size = feature.weights.size if isinstance(feature, Probe) else None
    if set(vector_sizes(column) if is_vector(column) else [None]) - {size}:
        shape = f"vectors of {size:,} numbers" if size else "single numbers"
        raise InputError(
            f"The policy was fitted on {shape} in {name!r}. These are not: is it another model's?"
        )
