import pytest

from calib.errors import InputError
from rayjobs.cli.submit import PATH_SETTINGS, pack
from rayjobs.settings import JOBS, settings_class


@pytest.fixture
def parcel(tmp_path, monkeypatch):
    for name in ("work/data/q.jsonl", "work/secret.txt", "elsewhere/a.csv"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(name)
    monkeypatch.chdir(tmp_path / "work")
    return tmp_path / "parcel"


def test_a_recipe_travels_with_the_files_that_it_names_and_no_others(parcel):
    (parcel.parent / "work/mine.yaml").write_text(
        "steps: {a: {job: generate, model: m, dataset: data/q.jsonl}}"
    )
    arguments = ["run", "mine.yaml", "--out", "s3://bucket/run"]
    assert pack(arguments, parcel) == arguments
    assert sorted(path.name for path in parcel.iterdir()) == ["calib", "data", "mine.yaml", "rayjobs"]
    assert (parcel / "rayjobs/recipes/quickstart.yaml").exists()


def test_the_settings_taken_for_paths_exist():
    assert {name for job in JOBS for name in settings_class(job).model_fields} >= PATH_SETTINGS


def test_a_file_from_elsewhere_is_shipped_under_its_own_name(parcel):
    _, shipped, *_ = pack(["evaluate", "../elsewhere/a.csv", "--out", "/mount/run"], parcel)
    assert shipped.endswith("/a.csv") and (parcel / shipped).read_text() == "elsewhere/a.csv"


def test_what_cannot_work_is_refused_before_it_is_sent(parcel, monkeypatch):
    with pytest.raises(InputError, match="needs --out"):
        pack(["evaluate", "secret.txt"], parcel)
    with pytest.raises(InputError, match="--bins"):
        pack(["evaluate", "secret.txt", "--bins", "0"], parcel)
    monkeypatch.setattr("rayjobs.cli.submit.MOST_BYTES", 5)
    with pytest.raises(InputError, match="bucket"):
        pack(["evaluate", "data", "--out", "/mount/run"], parcel)
