"""The estimators by name. Settings read this, so each is imported only when chosen."""

from pkgutil import resolve_name

from calib.errors import InputError
from calib.estimators.protocol import Estimator

ESTIMATORS = {
    "verbal": "calib.estimators.introspection:Verbal",
    "sequence": "calib.estimators.tokens:SequenceProbability",
    "perplexity": "calib.estimators.tokens:Perplexity",
    "min_token": "calib.estimators.tokens:LeastLikelyToken",
    "entropy": "calib.estimators.tokens:Entropy",
    "margin": "calib.estimators.tokens:Margin",
    "self_certainty": "calib.estimators.tokens:SelfCertainty",
    "length": "calib.estimators.tokens:Length",
    "hidden": "calib.estimators.introspection:Hidden",
    "p_true": "calib.estimators.introspection:PTrue",
    "agreement": "calib.estimators.consistency:Agreement",
    "semantic_entropy": "calib.estimators.consistency:SemanticEntropy",
    "degree": "calib.estimators.consistency:Degree",
    "cocoa": "calib.estimators.consistency:Cocoa",
}


def find_estimator(name: str) -> Estimator:
    if name not in ESTIMATORS:
        raise InputError(f"Unknown estimator {name!r}. Choose from: {', '.join(ESTIMATORS)}.")
    return resolve_name(ESTIMATORS[name])()
