from collections import Counter

import numpy as np

from calib.traces import hashes


def test_counts_equal_a_counters(monkeypatch):
    monkeypatch.setattr(hashes, "MAX_MERGED", 300)
    counts, expected, draw = hashes.HashCounts(), Counter(), np.random.default_rng(0)
    for size in draw.integers(0, 90, 40):
        batch, before = hashes.combined(draw.integers(0, 20, size), draw.integers(0, 20, size)), []
        assert counts.count(batch).tolist() == [expected[value] for value in batch]
        for value in batch:
            before.append(expected[value])
            expected[value] += 1
        assert counts.add(batch).tolist() == before
    assert 390 < len(expected) <= 400
