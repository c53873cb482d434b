"""Everything that `vote` finds, as plain results: for each poll, for each model, and over all."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from calib.metrics.significance import compare_paired
from calib.voting.poll import Poll, known_mean, ratio
from calib.voting.replay import Replay, replay_rules
from calib.voting.rules import Vote, methods_for, pass_at_1, vote
from calib.voting.stopping import CONSENSUS, WARM_UP
from calib.voting.studies import (
    doubling_budgets,
    gain_test,
    known_interval,
    position_ablation,
    profiles,
    scaling,
)
from calib.voting.weights import Weights

CLOSEST_VOTES = 20

Columns = dict[str, np.ndarray]  # each method's or rule's [question] values


@dataclass(frozen=True)
class Plan:
    budget: int | None = None  # the most traces a question in the scaling study and the replays
    repeats: int = 5
    seed: int = 0
    consensus: float = CONSENSUS
    warm_up: int = WARM_UP


class Study:
    """One poll's votes, scaling study and replays."""

    def __init__(self, poll: Poll, weights: Weights, plan: Plan) -> None:
        self.poll = poll
        self.cdg, self.source = weights.choose(poll)
        self.votes: dict[str, Vote] = {method: vote(poll, method, self.cdg) for method in methods_for(poll)}
        self.verdicts: Columns = {"pass_at_1": pass_at_1(poll)} | {
            m: v.correct for m, v in self.votes.items()
        }
        most = int(poll.sizes.max())
        self.budgets = doubling_budgets(min(plan.budget or most, most))
        self.replays = replay_rules(poll, self.budgets, plan.repeats, plan.seed, plan.consensus, plan.warm_up)
        self.scaling = scaling(poll, self.cdg, self.budgets, plan.repeats, plan.seed)

    def summary(self) -> dict[str, Any]:
        poll, answered = self.poll, self.poll.candidate >= 0
        has_tokens, has_labels = "cdg" in self.votes, bool(poll.labelled.any())
        result = {
            "name": poll.name,
            "model": poll.model,
            "dataset": poll.dataset,
            "scorer": poll.scorer,
            "questions": len(poll.question_ids),
            "traces": answered.size,
            "traces_a_question": [int(poll.sizes.min()), int(poll.sizes.max())],
            "no_answer": int((~answered).sum()),
            "no_token_confidence": int((poll.features["length"] == 0).sum()) if has_tokens else answered.size,
            "not_graded": int((np.isnan(poll.correct) & poll.labelled[poll.question]).sum()),
            "ended_early": poll.ended_early,
            "failed": poll.failed,
            "unlabelled_questions": int((~poll.labelled).sum()),
            "cdg": {**self.cdg._asdict(), "source": self.source} if has_tokens else None,
            **compare([self]),
            "stopping_curves": {rule: _stopping_curve(replay) for rule, replay in self.replays.items()},
        }
        result["accuracy"]["pass_at_1_answered"] = float(known_mean(poll.correct[answered]))
        if has_labels:
            result["scaling"] = {"budgets": self.budgets} | {
                statistic: {method: reduce(known_mean(v), axis=1) for method, v in self.scaling.items()}
                for statistic, reduce in (("accuracy", np.mean), ("deviation", np.std))
            }
        if has_labels and has_tokens:
            result |= {"positions": position_ablation(poll, self.cdg), "gain": gain_test(poll, self.cdg)}
        return result | {"closest_votes": self._closest_votes()}

    def _closest_votes(self) -> list[dict[str, Any]]:
        """The questions whose majority is thinnest: those to check first."""
        poll, majority = self.poll, self.votes["majority"]
        return [
            {
                "question_id": poll.question_ids[question],
                "question": poll.question_texts[question],
                "answer": poll.answers[winner] if (winner := majority.winner[question]) >= 0 else None,
                "share": majority.share[question],
            }
            for question in np.argsort(np.nan_to_num(majority.share), kind="stable")[:CLOSEST_VOTES]
        ]

    def table(self) -> pa.Table:
        poll, answers = self.poll, [*self.poll.answers, None]
        count = len(poll.question_ids) * len(self.votes)
        winner, correct, share = (
            np.column_stack([getattr(one, name) for one in self.votes.values()]).ravel()
            for name in ("winner", "correct", "share")
        )
        texts = {
            "model": [poll.model] * count,
            "dataset": [poll.dataset] * count,
            "scorer": [poll.scorer] * count,
            "question_id": [name for name in poll.question_ids for _ in self.votes],
            "method": list(self.votes) * len(poll.question_ids),
            "answer": [answers[candidate] for candidate in winner],
        }
        return pa.table(
            {name: pa.array(cells, pa.string()) for name, cells in texts.items()}
            | {
                "correct": pa.array(correct == 1, mask=np.isnan(correct)),
                "share": pa.array(share, mask=np.isnan(share)),
            }
        )


def analyse(polls: Sequence[Poll], weights: Weights, plan: Plan) -> tuple[dict[str, Any], pa.Table]:
    """The summary, and the table of every question's answer under every method."""
    studies = [Study(poll, weights, plan) for poll in polls]
    groups = [study.summary() for study in studies]
    by_model: dict[str, list[Study]] = {}
    for study in studies:
        if "cdg" in study.votes and study.poll.labelled.any():
            by_model.setdefault(study.poll.system, []).append(study)
    summary = {
        "groups": groups,
        "overall": {"name": "all", **compare(studies)} if len(studies) > 1 else None,
        "profiles": {name: profiles([s.poll for s in own], own[0].cdg) for name, own in by_model.items()},
    }
    return summary, pa.concat_tables([study.table() for study in studies])


def compare(studies: Sequence[Study]) -> dict[str, Any]:
    """Methods and stopping rules against majority, with the question as the unit of every test."""
    questions = _question_numbers(studies)

    def pooled(columns: Sequence[Columns]) -> Columns:
        # Several models' answers to one question are not independent, so they are averaged first.
        shared = [name for name in columns[0] if all(name in other for other in columns)]
        stacked = {name: np.concatenate([one[name] for one in columns]) for name in shared}
        return {
            name: ratio(
                np.bincount(questions, np.nan_to_num(values)), np.bincount(questions, ~np.isnan(values))
            )
            for name, values in stacked.items()
        }

    def replayed(field: str) -> Columns:
        return pooled(
            [{r: known_mean(getattr(v, field)[-1], 0) for r, v in s.replays.items()} for s in studies]
        )

    verdicts = pooled([study.verdicts for study in studies])
    over_budgets = pooled(
        [{m: known_mean(known_mean(v, 0), 0) for m, v in s.scaling.items()} for s in studies]
    )
    correct, samples, tokens = replayed("correct"), replayed("samples"), replayed("tokens")
    rivals = [method for method in over_budgets if method != "majority"]
    pairs = (
        [("cdg", m) for m in over_budgets if m != "cdg"]
        if "cdg" in rivals
        else [(m, "majority") for m in rivals]
    )
    return {
        "accuracy": {method: float(known_mean(values)) for method, values in verdicts.items()},
        "minus_majority": {
            m: known_interval(verdicts[m] - verdicts["majority"]) for m in verdicts if m != "majority"
        },
        "tests": [
            {
                "method": one,
                "against": other,
                "over": over,
                **compare_paired(values[one], values[other])._asdict(),
            }
            for over, values in (("all traces", verdicts), ("all budgets", over_budgets))
            for one, other in pairs
            if not np.isnan(verdicts["majority"]).all()
        ],
        "stopping": {
            rule: {
                "budget": max(study.budgets[-1] for study in studies),
                "accuracy": float(known_mean(correct[rule])),
                "minus_majority": known_interval(correct[rule] - correct["majority"]),
                "samples": float(samples[rule].mean()),
                "tokens": float(known_mean(tokens[rule])),
                "token_share": float(ratio(known_mean(tokens[rule]), known_mean(tokens["majority"]))),
            }
            for rule in correct
        },
    }


def _question_numbers(studies: Sequence[Study]) -> np.ndarray:
    numbers: dict[tuple[str, str], int] = {}
    keys = ((study.poll.dataset, name) for study in studies for name in study.poll.question_ids)
    return np.array([numbers.setdefault(key, len(numbers)) for key in keys])


def _stopping_curve(replay: Replay) -> dict[str, Any]:
    by_budget = (len(replay.budgets), -1)
    return {
        "budgets": replay.budgets,
        "accuracy": known_mean(replay.correct.reshape(by_budget)),
        "samples": replay.samples.mean((1, 2)),
        "tokens": known_mean(replay.tokens.reshape(by_budget)),
    }
