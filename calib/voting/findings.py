"""All that `vote` finds in one sample set: its votes, scaling study and replayed stopping rules."""

from typing import Any

import numpy as np

from calib.voting.options import VoteOptions
from calib.voting.replay import Replay, Replayer, replayable
from calib.voting.rules import Vote, methods_for, pass_at_1, vote
from calib.voting.sample_set import SampleSet, known_mean
from calib.voting.studies import doubling_budgets, gain_test, position_ablation, scaling

CLOSEST_VOTES = 20
REPLAYED = {"accuracy": "correct", "samples": "samples", "tokens": "tokens", "latency": "latency"}

Columns = dict[str, np.ndarray]  # each method's or rule's [question] values


class Findings:
    def __init__(self, sample_set: SampleSet, options: VoteOptions) -> None:
        self.sample_set = sample_set
        self.cdg, self.source = options.weights.choose(sample_set)
        self.votes: dict[str, Vote] = {m: vote(sample_set, m, self.cdg) for m in methods_for(sample_set)}
        self.verdicts: Columns = {"pass_at_1": pass_at_1(sample_set)} | {
            method: result.correct for method, result in self.votes.items()
        }
        most = int(sample_set.sizes.max())
        self.budgets = doubling_budgets(min(options.budget or most, most))
        self.rules = replayable(sample_set, options.rule_options, self.budgets[-1])
        replayer = Replayer(sample_set, options.repeats, options.seed)
        self.replays = {name: replayer.replay(rule, self.budgets) for name, rule in self.rules.items()}
        self.scaling = scaling(sample_set, self.cdg, self.budgets, options.repeats, options.seed)

    def summary(self, comparison: dict[str, Any]) -> dict[str, Any]:
        sample_set, has_tokens = self.sample_set, "cdg" in self.votes
        result = {
            **{name: getattr(sample_set, name) for name in ("name", "model", "dataset", "scorer")},
            **self._counts(),
            "cdg": {**self.cdg._asdict(), "source": self.source} if has_tokens else None,
            **comparison,
            "stopping_curves": {rule: _stopping_curve(replay) for rule, replay in self.replays.items()},
        }
        answered = sample_set.correct[sample_set.candidate >= 0]
        result["accuracy"]["pass_at_1_answered"] = float(known_mean(answered))
        if sample_set.labelled.any():
            result["scaling"] = {"budgets": self.budgets} | {
                statistic: {method: reduce(known_mean(v), axis=1) for method, v in self.scaling.items()}
                for statistic, reduce in (("accuracy", np.mean), ("deviation", np.std))
            }
            if has_tokens:
                result["positions"] = position_ablation(sample_set, self.cdg)
                result["gain"] = gain_test(sample_set, self.cdg)
        return result | {"closest_votes": self._closest_votes()}

    def _counts(self) -> dict[str, Any]:
        sample_set, sizes = self.sample_set, self.sample_set.sizes
        length = sample_set.features.get("length", np.zeros(sizes.sum()))
        counted = {
            "one_trace_questions": sizes == 1,
            "unlabelled_questions": ~sample_set.labelled,
            "no_answer": sample_set.candidate < 0,
            "no_token_confidence": length == 0,
            "within_window": (length > 0) & (length <= sample_set.window),
            "mended_confidences": sample_set.features.get("mended", 0) == 1,
            "not_graded": np.isnan(sample_set.correct) & sample_set.labelled[sample_set.question],
        }
        return {
            "questions": sizes.size,
            "traces": int(sizes.sum()),
            "traces_a_question": [int(sizes.min()), int(sizes.max())],
            **{name: int(np.sum(which)) for name, which in counted.items()},
            **sample_set.row_counts,
        }

    def _closest_votes(self) -> list[dict[str, Any]]:
        """The questions whose majority is thinnest: those to check first."""
        sample_set, majority = self.sample_set, self.votes["majority"]
        return [
            {
                "question_id": sample_set.question_ids[question],
                "question": sample_set.question_texts[question],
                "answer": sample_set.answers[winner] if (winner := majority.winner[question]) >= 0 else None,
                "share": majority.share[question],
            }
            for question in np.argsort(np.nan_to_num(majority.share), kind="stable")[:CLOSEST_VOTES]
        ]


def _stopping_curve(replay: Replay) -> dict[str, Any]:
    return {"budgets": replay.budgets} | {
        name: known_mean(getattr(replay, field).reshape(len(replay.budgets), -1))
        for name, field in REPLAYED.items()
    }
