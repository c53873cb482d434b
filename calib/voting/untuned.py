"""How far CDG's gain can be trusted, judged without labels, for traces that nobody tuned it on."""

import numpy as np
from scipy.special import fdtri

from calib.voting.presets import BETA
from calib.voting.rules import Tally, UntunedCdg, voters
from calib.voting.sample_set import SampleSet

SURE = 0.95


def untuned_cdg(sample_set: SampleSet) -> UntunedCdg:
    """The paper's beta, scaled down by what of the gain is noise. At 0, the vote is majority's."""
    if "gain" not in sample_set.features:
        return UntunedCdg(beta=0.0)
    usable = voters(sample_set, "cdg")
    support = _share_between_answers(sample_set, usable)
    return UntunedCdg(
        beta=round(BETA * support * _share_above_noise(sample_set, usable), 2) if support else 0.0
    )


def _share_between_answers(sample_set: SampleSet, usable: np.ndarray) -> float:
    """Of the gaps in weight between each question's two commonest answers, the part that is not chance.

    A weight that says nothing of the answer differs between answers no more than within one.
    """
    tally = Tally(sample_set, usable)
    contested = tally.starts[tally.sizes > 1]
    freedom = tally.rows.size - tally.counts.size
    if not contested.size or not freedom:
        return 0.0
    weight = sample_set.features["mean"] + BETA * sample_set.gain(UntunedCdg().position_pct)
    means = tally.total(weight) / tally.counts
    within = ((weight[tally.rows] - means[tally.slot]) ** 2).sum() / freedom
    by_count = np.lexsort((-tally.counts, np.repeat(tally.questions, tally.sizes)))
    first, second = by_count[contested], by_count[contested + 1]
    between = np.mean(
        (means[first] - means[second]) ** 2 / (1 / tally.counts[first] + 1 / tally.counts[second])
    )
    return _share(between, within * fdtri(contested.size, freedom, SURE))


def _share_above_noise(sample_set: SampleSet, usable: np.ndarray) -> float:
    """Of the gain's variance within a question, the part that a trace's ups and downs do not explain.

    Short traces of one answer share their words, and so their noise, which the test between answers misses.
    """
    curve = sample_set.features["curve"].astype(float)
    curve[~usable] = np.nan
    typical = np.column_stack([sample_set.mean_by_question(part) for part in curve.T])
    curve = (curve - typical[sample_set.question])[usable]
    # A trend has no second differences. Noise gives them 6 times its variance, and gives the gain twice it.
    noise, questions = np.mean(np.diff(curve, 2) ** 2) / 3, np.unique(sample_set.question[usable]).size
    # Neighbouring differences overlap, so a curve's eight count as about four.
    return _share(np.mean((curve[:, -1] - curve[:, 0]) ** 2), noise * fdtri(questions, 4 * questions, SURE))


def _share(total: float, noise: float) -> float:
    return float(1 - noise / total) if total > noise else 0.0
