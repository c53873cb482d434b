import json
from dataclasses import replace

import pytest

from benchmarks.sts import overconfident_records
from calib.storage import Location
from calib.sts.fit import Grid, fit_temperatures
from calib.sts.record_files import read_records, write_records

DEEPSPEC_KEYS = {"temperatures", "block_size", "num_bins", "grid", "num_records", "sources"} | {
    "cumulative_ece_before",
    "cumulative_ece_after",
}
SGLANG_KEYS = {"temperatures", "dataset", "num_samples", "ece_before", "ece_after"}


@pytest.fixture
def files(tmp_path):
    paths = [tmp_path / f"{name}.jsonl" for name in ("fit", "<b>chat", "code")]
    for seed, path in enumerate(paths):
        records = overconfident_records(3000, seed)
        tops = records.logits if path.stem == "code" else None
        write_records(replace(records, top_log_odds=tops), Location.of(path))
    return paths


def test_tune_gives_the_librarys_fit_and_each_set_is_judged(ray_session, cli, files, tmp_path):
    out = tmp_path / "run"
    command = "sts", files[0], "--held-out", files[1], "--held-out", files[2], "--out", out
    command += "--grid-min", 0.1, "--grid-max", 10, "--grid-size", 41, "--bins", 15
    rates = {"sample_batch_tokens": [1, 64], "sample_steps_per_sec": [90, 45], "max_batch_tokens": 2048}
    (tmp_path / "sps.json").write_text(json.dumps(rates))
    command += "--steps-table", tmp_path / "sps.json"
    result = cli(*command)
    assert result.status == 0, result.err
    fit = fit_temperatures(read_records([str(files[0])]), Grid(0.1, 10, 41), 15)
    written = json.loads((out / "calibration.json").read_text())
    assert written["temperatures"] == fit.temperatures
    assert written["ece_after"] == [curve.min() for curve in fit.curves]
    assert set(written) == DEEPSPEC_KEYS | SGLANG_KEYS
    assert not set(json.loads((out / "bias_calibration.json").read_text())) & set(written)

    groups = json.loads((out / "summary.json").read_text())["groups"]
    assert [(group["name"], group["sts"]["verdict"]) for group in groups] == [
        ("<b>chat", "helped"),
        ("code", "helped"),
    ]
    assert ["engine_estimate" in group["simulated"] for group in groups] == [False, True]
    alone = groups[0]["simulated"]["perfect"]["scheduler"]["1"]
    assert alone["tokens_per_second"] == pytest.approx(90 * alone["real_length"])
    assert "On code, STS helped" in result.out
    page = (out / "report.html").read_text()
    assert "ECE against temperature" in page and "(simulated)" in page and "<b>chat" not in page
    [events] = (out / "tune/curves").iterdir()
    assert events.read_bytes().count(b"/position_7") == len(fit.grid.points)

    # A rerun takes up the trials that are missing, and refuses records that have changed.
    trials = sorted((out / "tune/finished").iterdir())
    trials[0].unlink()
    kept = trials[1].stat().st_mtime_ns
    assert cli(*command).status == 0
    assert json.loads((out / "calibration.json").read_text()) == written
    assert trials[0].exists() and trials[1].stat().st_mtime_ns == kept
    write_records(overconfident_records(100, 9), Location.of(files[0]))
    assert "records_digest" in cli(*command).err


def test_without_held_out_records_it_cross_validates_and_fits_on_all(ray_session, cli, data, tmp_path):
    result = cli("sts", data / "sts/smollm2_fit.jsonl", "--out", tmp_path)
    assert result.status == 0, result.err
    summary = json.loads((tmp_path / "summary.json").read_text())
    expected = json.loads((data / "sts/expected.json").read_text())["smollm2"]
    assert summary["temperatures"] == pytest.approx(expected["temperatures"], rel=1e-12)
    assert summary["judged_on"] == "5-fold cross-validation"
    assert summary["groups"][0]["bias"]["verdict"] == "helped"


def test_bad_input_stops_before_any_work(cli, files, tmp_path):
    (tmp_path / "few.jsonl").write_text('{"logits": [1], "labels": [1]}\n')
    (tmp_path / "long.jsonl").write_text((json.dumps({"logits": [1] * 8, "labels": [0] * 8}) + "\n") * 30)
    for arguments, message in [
        ((tmp_path / "few.jsonl",), "at least 20"),
        ((files[0], "--held-out", files[0]), "is also fitted on"),
        ((files[0], "--held-out", tmp_path / "long.jsonl"), "blocks of 8"),
        ((files[0], "--grid-min", 30), "below --grid-max"),
        ((files[0], "--steps-table", tmp_path / "none.csv"), "none.csv"),
    ]:
        result = cli("sts", *arguments, "--out", tmp_path / "run")
        assert result.status == 2 and message in result.err
    assert not (tmp_path / "run").exists()
