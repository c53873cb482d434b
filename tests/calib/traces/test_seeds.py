import pytest

from calib.traces.readers import read_traces

ROWS = [{"question": "a?", "answer": "1"}, {"question": "b?", "answer": "2"}]


@pytest.mark.parametrize(
    ("pattern", "dataset"),
    [
        ("aime/output-rs{}.jsonl", "aime"),
        ("x/gsm_seed{}.jsonl", "gsm"),
        ("x/gsm.run-{}.answers.jsonl", "gsm.answers"),
        ("seed_{}/gsm.jsonl", "gsm"),
        ("math/seed={}.jsonl", "math"),
    ],
)
@pytest.mark.parametrize(
    "rows", [ROWS, [{"answer": "1"}, {"answer": "2"}], [row | {"sample": 0} for row in ROWS]]
)
def test_files_named_by_their_seed_are_one_data_set(save, pattern, dataset, rows):
    table = read_traces([save(pattern.format(seed), rows) for seed in (1, 7, 42)]).to_pydict()
    assert (set(table["dataset"]), table["sample"]) == ({dataset}, [0, 0, 1, 1, 2, 2])


def test_each_benchmark_keeps_its_own_seeds(save):
    sources = [
        save(f"{name}/output-rs{seed}.jsonl", ROWS[:1]) for name in ("aime", "hmmt") for seed in (0, 1)
    ]
    table = read_traces(sources).to_pydict()
    assert (table["dataset"], table["sample"]) == (["aime", "aime", "hmmt", "hmmt"], [0, 1, 0, 1])


def test_other_files_of_the_same_questions_are_pooled_only_for_a_vote(save):
    others = [{"question": "c?", "answer": "3"}]
    sources, notes = [save("x/a.jsonl", ROWS), save("x/b.jsonl", ROWS[::-1]), save("x/c.jsonl", others)], []
    assert read_traces(sources)["sample"].to_pylist() == [0] * 5
    assert read_traces(sources, as_samples=True, notes=notes)["sample"].to_pylist() == [0, 0, 1, 1, 0]
    assert "2 files as samples of one data set" in notes[0]


def test_files_with_samples_of_their_own_or_only_ids_in_common_stay_apart(save):
    sampled = [save(f"{name}.jsonl", ROWS * 2) for name in ("llama", "qwen")]
    numbered = [save(f"aime{year}.jsonl", [{"id": 0, "gold": year, "answer": "1"}]) for year in (2024, 2025)]
    assert len(read_traces(sampled + numbered, as_samples=True)["dataset"].unique()) == 4


def test_the_sample_files(data):
    table = read_traces([data / "cases/files/one_file_a_seed"]).to_pydict()
    assert (len(set(table["dataset"])), len(set(table["question_id"]))) == (1, 3)
    assert table["sample"] == [0] * 3 + [1] * 3 + [2] * 3
