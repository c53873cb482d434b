import copy

import numpy as np
import pytest
from scipy.special import betainc

from calib.voting.features import DESCENT_STEPS, lowest_window
from calib.voting.replay import Replayer
from calib.voting.stopping import Adaptive, DeepConf, RuleOptions


@pytest.mark.parametrize("seed", range(20))
def test_adaptive_stops_by_the_beta_rule_and_needs_exactly_what_it_says(seed):
    answers = np.random.default_rng(seed).choice(["a", "b", "c", ""], 64, p=[0.45, 0.3, 0.15, 0.1]).tolist()
    rule = Adaptive(64)
    while not rule.done:
        luckiest, needed = copy.deepcopy(rule), rule.needed
        while not luckiest.done:
            luckiest.add(rule.leader or "a")
        assert luckiest.taken == rule.taken + needed

        rule.add(answers[rule.taken])
        _, b, a = sorted(answers[: rule.taken].count(answer) for answer in "abc")
        assert rule.done == (1 - betainc(a + 1, b + 1, 0.5) >= 0.95 or rule.taken == 64)


def test_deepconf_sets_its_bar_after_the_warm_up_and_stops_at_consensus():
    rule = DeepConf(100, keep_pct=50, warm_up=5, window=8)
    for answer, lowest in [("a", 8), ("b", 6), ("b", 4), (None, 1), ("b", 2)]:
        assert (rule.floor, rule.needed) == (None, 5 - rule.taken)
        rule.add(answer, lowest)
    assert (rule.floor.window, rule.floor.bar) == (8, 5)
    rule.add("b", 4.9)
    assert dict(rule.votes) == {"a": 8, "b": 6}
    earliest = rule.taken + rule.needed
    while not rule.done:
        rule.add("a", 10)
    assert earliest <= rule.taken == 6 + 11  # 118 of 124 is the first share to reach 95%
    rule.add("b", 1000)
    assert (rule.taken, rule.leader) == (17, "a")


def test_deepconf_warms_up_until_a_trace_answers_and_keeps_to_its_budget():
    rule = DeepConf(4, warm_up=2)
    for _ in range(4):
        assert not rule.done
        rule.add(None, 5)
    assert (rule.done, rule.floor, rule.leader) == (True, None, None)


@pytest.mark.parametrize("keep", [10, 90])
def test_replay_agrees_with_a_token_by_token_run(sets_of, keep):
    rng, window = np.random.default_rng(keep), 16
    rows = [
        {
            "question_id": str(q),
            "answer": str(rng.integers(1, 3)),
            "token_confidence": rng.uniform(3, 9, rng.integers(5, 200)),
        }
        for q in range(8)
        for _ in range(30)
    ]
    (sample_set,) = sets_of(rows, window=window)
    options = RuleOptions("deepconf", keep_pct=keep, warm_up=12, window=window)
    replayed = Replayer(sample_set).replay(options, [20, 30])
    ended = 0
    for index, budget in enumerate(replayed.budgets):
        for q in range(8):
            rule, tokens = options.maker()(budget), 0
            while not rule.done:
                row = rows[30 * q + rule.taken]
                values, answer = row["token_confidence"], row["answer"]
                for end in range(window, values.size + 1) if rule.floor else ():
                    if values[end - window : end].mean() < rule.floor.bar:
                        values, answer, ended = values[:end], None, ended + 1
                        break
                rule.add(answer, lowest_window(values, window))
                tokens += values.size
            assert replayed.samples[index, 0, q] == rule.taken
            assert replayed.correct[index, 0, q] == (rule.leader == "1")
            rounding = (rule.taken - 12) * (200 / DESCENT_STEPS + 1)
            assert tokens <= replayed.tokens[index, 0, q] <= tokens + rounding
    assert ended


def test_a_race_counts_in_finishing_order_and_pays_for_what_it_aborts(sets_of):
    traces = [("2", 100), ("1", 10), ("2", 50), ("1", 15), ("1", 20), ("2", 40), ("2", 5)]
    (sample_set,) = sets_of([{"answer": answer, "num_tokens": tokens} for answer, tokens in traces])
    race = Replayer(sample_set).replay(RuleOptions("race", consensus=0.9, lanes=3), [2, 4, 7])
    # The second lane alone finishes three right answers, at ticks 10, 25 and 45.
    found = np.array([race.correct, race.samples, race.tokens, race.latency])[..., 0, 0].T
    assert found.tolist() == [[1, 2, 110, 100], [1, 4, 175, 100], [1, 5, 135, 45]]


def test_adaptive_waits_for_a_wave_before_it_starts_what_that_shows_to_be_needed(sets_of):
    traces = [("1", 10), ("2", 30), ("1", 20), *[("1", 5)] * 9]
    (sample_set,) = sets_of([{"answer": answer, "num_tokens": tokens} for answer, tokens in traces])
    adaptive = Replayer(sample_set).replay(RuleOptions("adaptive"), [12])
    assert (adaptive.samples.item(), adaptive.tokens.item(), adaptive.latency.item()) == (7, 80, 35)
