import json
import subprocess
import sys

import pytest

from rayjobs.settings import JOBS, settings_class


@pytest.mark.parametrize("job", JOBS)
def test_every_setting_has_help(cli, job):
    assert cli(job, "--help").status == 0
    assert [name for name, field in settings_class(job).model_fields.items() if not field.description] == []


def test_the_common_flags_come_first(cli):
    main = cli("generate", "--help").out.split("Main options:")[1].split("\n\n")[0]
    assert all(flag in main for flag in ("--model", "--dataset", "--out")) and "--judge" not in main


def test_help_imports_nothing_heavy():
    program = (
        "import sys; from rayjobs.cli.main import main; from rayjobs.settings import JOBS\n"
        "for job in JOBS: main([job, '--help'])\n"
        "assert not (heavy := {'ray', 'torch', 'transformers', 'matplotlib'} & sys.modules.keys()), heavy"
    )
    assert subprocess.run([sys.executable, "-c", program], stdout=subprocess.DEVNULL).returncode == 0


def test_flags_beat_the_file_which_beats_the_defaults(cli, tmp_path, tiny_model):
    config = tmp_path / "job.yaml"
    config.write_text(
        f"\ufeffmodel: {tiny_model}\r\ndataset: arithmetic\r\nlimit: 7\r\nmax-tokens: 9\r\nmode: reasoning"
    )
    result = cli("generate", "--config", config, "--limit", 3, "--template-args", "think=False", "--dry-run")
    plan = json.loads(result.out)
    assert plan["samples"] == 3 * 16
    assert (
        plan["settings"].items()
        >= {"max_tokens": 9, "temperature": 0.6, "template_args": {"think": False}}.items()
    )


def test_a_preset_sets_what_the_user_did_not():
    settings = settings_class("generate")(preset="gptoss20b", dataset="aime2025", max_tokens=5)
    assert (settings.model, settings.top_k, settings.max_tokens) == ("openai/gpt-oss-20b", 40, 5)
    assert (settings.mode, settings.template_args) == ("reasoning", {"reasoning_effort": "high"})


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--limit", "0"], "--limit"),
        (["--temperature", "nan"], "--temperature"),
        (["--limt", "3"], "--limit"),
        (["--dataset", "absent.jsonl"], "absent.jsonl"),
        (["--dataset", "arithmetic"], "Two of the data sets"),
        (["--model", "./no/such/folder"], "no/such/folder"),
        (["--adapter", "absent"], "No adapter"),
        (["--samples", "4"], "--temperature 0"),
        (["--stop", "adaptive"], "--mode reasoning"),
        (["--prompt", "absent.txt"], "absent.txt"),
        (["--engine-args", "oops"], "NAME=VALUE"),
        (["--engine-args", "hf_token=hunter2"], "environment"),
        (["--base-url", "http://me:hunter2@localhost/v1"], "environment"),
        (["--config", "absent.yaml"], "absent.yaml"),
    ],
)
def test_bad_input_exits_2_before_anything_is_written(cli, tmp_path, tiny_model, arguments, message):
    result = cli(
        "generate", "--model", tiny_model, "--dataset", "arithmetic", "--out", tmp_path / "run", *arguments
    )
    assert result.status == 2 and message in result.err
    assert "hunter2" not in result.err and not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("limt: 3", "Did you mean limit?"),
        ("limit: 1\nlimit: 2", "twice"),
        ("- a", "name: value"),
        ("", "--model is required"),
        pytest.param("model: " + "[" * 5000, "nested too deeply", id="deep"),
        ('"\\e[2Jlimt": 3', "Unknown setting \N{REPLACEMENT CHARACTER}[2Jlimt"),
    ],
)
def test_mistakes_in_a_settings_file_are_named(cli, tmp_path, text, message):
    (tmp_path / "job.yaml").write_text(text)
    result = cli("generate", "--config", tmp_path / "job.yaml")
    assert result.status == 2 and message in result.err


def test_list_shows_what_has_a_name(cli):
    assert all(name in cli("list").out for name in ("hotpot_qa", "qwq32b", "quickstart"))
