import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from calib.models.layout import group_rows, lay_out


def few_shot_rows(count, shared, own):
    draw = np.random.default_rng(0).integers
    prefix = draw(1000, size=shared).tolist()
    return [[*prefix, 1000 + index, *draw(1000, size=own - 1).tolist()] for index in range(count)]


@settings(derandomize=True, deadline=None)
@given(
    st.lists(st.lists(st.integers(0, 2), min_size=1, max_size=8), min_size=1, max_size=12), st.integers(1, 99)
)
def test_every_token_sees_exactly_what_precedes_it_in_its_row(rows, crossover):
    layout = lay_out(rows, group_rows(rows, crossover))
    for row, path in zip(rows, layout.paths, strict=True):
        for position, place in enumerate(path):
            pack, index = divmod(place, layout.tokens.shape[1])
            seen = [other for other in range(index + 1) if index < layout.ends[pack, other]]
            assert layout.tokens[pack, seen].tolist() == row[: position + 1]
            assert layout.positions[pack, seen].tolist() == list(range(position + 1))


def test_a_batch_runs_its_prefix_once_with_no_padding():
    rows = few_shot_rows(16, 165, 24)
    assert lay_out(rows, group_rows(rows, 1728)).tokens.shape == (1, 165 + 16 * 24)


@pytest.mark.parametrize(("shared", "own"), [(165, 24), (3000, 50), (100, 1500)])
def test_attention_grows_linearly_with_the_batch(shared, own):
    def pairs_a_row(count):
        rows = few_shot_rows(count, shared, own)
        packs, length = lay_out(rows, group_rows(rows, 1728)).tokens.shape
        return packs * length**2 / count

    assert pairs_a_row(512) < 1.2 * pairs_a_row(64)


def test_rows_that_share_nothing_stay_a_plain_batch():
    rows = few_shot_rows(16, 0, 100)
    assert lay_out(rows, group_rows(rows, 1728)).is_plain
