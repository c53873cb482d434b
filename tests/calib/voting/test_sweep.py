import numpy as np
import pytest

from calib.voting.cells import grid, score_trial
from calib.voting.rules import Cdg
from calib.voting.search import GridSearch, OptunaSearch
from calib.voting.sweep import ModelSweep

RISING, FALLING = [5] * 10 + [6] * 10, [6] * 10 + [5] * 10


def rows(dataset, questions, right, wrong):
    return [
        {"dataset": dataset, "question_id": str(q), "answer": answer, "token_confidence": values}
        for q in range(questions)
        for answer, values in (("2", wrong), ("1", right))
    ]


def judged(sample_sets, cells, **options):
    sweep = ModelSweep.of(sample_sets, **options)
    return sweep.judge(cells, [sums.counts(cells) for sums in sweep.sums], Cdg())


def test_a_data_set_never_chooses_its_own_held_out_cell(sets_of):
    sample_sets = sets_of(rows("rises", 6, RISING, FALLING) + rows("falls", 4, FALLING, RISING))
    result = judged(sample_sets, grid([0.5], [-10, 10], [10]))
    assert (result["best"]["beta"], result["best_accuracy"], result["held_out_accuracy"]) == (10, 0.6, 0)
    assert [(group["best"]["beta"], group["best_accuracy"]) for group in result["groups"]] == [
        (10, 1),
        (-10, 1),
    ]


def test_one_data_set_is_held_out_in_folds_and_ties_go_to_the_nearest_cell(sets_of):
    result = judged(sets_of(rows("d", 10, RISING, FALLING)), grid([0.5, 1], [-1, 1, 9, 30], [10, 20]))
    assert (result["best"], result["tied_cells"]) == (Cdg(0.5, 9, 10)._asdict(), 12)
    assert (result["held_out_accuracy"], result["majority_accuracy"]) == (1, 0)


def test_a_lone_question_cannot_be_held_out(sets_of):
    result = judged(sets_of(rows("d", 1, RISING, FALLING)), grid([0.5], [1, 2], [10]))
    assert result["held_out_minus_majority"] is None


@pytest.mark.parametrize(("betas", "trials"), [(20, 40), (500, 32)])
def test_single_cells_and_slabs_both_cover_the_grid_in_order(sets_of, betas, trials):
    search = GridSearch(grid([0.5], np.linspace(-5, 5, betas), [10, 20]))
    (sums,) = ModelSweep.of(sets_of(rows("d", 7, RISING, FALLING))).sums
    configs = search.next_round([])
    counts = [score_trial(config, ([sums], search.grid))["counts"][0] for config in configs]
    assert len(configs) == search.trials == trials
    assert np.concatenate(counts)[..., 0].sum(1).tolist() == [7 * (beta > 0) for beta in search.grid[:, 1]]


def test_optuna_closes_in_on_the_best_and_proposes_the_same_again():
    def cells():
        search, results = OptunaSearch([0, 2], [0, 30], [7.5, 20], trials=43, seed=0), []
        while configs := search.next_round(results):
            results += [(config, {"accuracy": -abs(config["beta"] - 22)}) for config in configs]
        assert set(search.cells(results)[:, 2]) <= set(search.positions)
        return search.cells(results)

    first = cells()
    misses = np.abs(first[:, 1] - 22)
    assert len(first) == 43
    assert np.median(misses[-16:]) < np.median(misses[:16])
    np.testing.assert_equal(cells(), first)
