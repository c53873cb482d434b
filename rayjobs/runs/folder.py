"""The run folder: a job's only state."""

import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from importlib import metadata
from typing import Any

from calib.errors import InputError
from calib.report.blocks import Section
from calib.storage import Location, plain
from rayjobs.cli.console import say, show
from rayjobs.cli.text import printable
from rayjobs.runs.identity import changes
from rayjobs.runs.lock import exclusive
from rayjobs.settings.base import JobSettings

LIBRARIES = ("ray-calib", "ray", "torch", "transformers", "peft", "deepspeed", "vllm", "pyarrow", "numpy")
OUTPUTS = (
    *("summary.json", "report.html", "report.json", "figures", "tables", "traces", "adapter", "merged"),
    *(
        "checkpoints",
        "votes.parquet",
        "cells.parquet",
        "calibration.json",
        "bias_calibration.json",
        "thresholds.json",
        "policy.json",
        "policy.safetensors",
        "shards",
        "retry",
    ),
)


@dataclass
class Outcome:
    """What `run(settings)` returns. `summary` is the content of summary.json."""

    folder: Location
    summary: dict[str, Any]
    sections: list[Section]


@dataclass
class RunFolder:
    location: Location
    settings: JobSettings
    config: dict[str, Any]
    check_held: Callable[[], None]  # raises if another driver has taken the folder over

    def __truediv__(self, name: str) -> Location:
        return self.location / name

    def finish(self, summary: dict[str, Any], *sections: Section) -> Outcome:
        """Write the summary and the report, and show the first section's headline."""
        from calib.report.page import write_report

        self.check_held()
        summary = plain({"job": self.settings.job, **summary})
        write_report(self.location, f"calib {self.settings.job}", list(sections), self.config)
        (self / "summary.json").write_json(summary)
        if self.settings.wandb:
            from rayjobs.runs.tracking import log_run

            log_run(self.settings, summary, list(sections))
        show(sections[0])
        say(f"Report: {self / 'report.html'}")
        return Outcome(self.location, summary, list(sections))


@contextmanager
def open_folder(settings: JobSettings, resolved: Mapping[str, Any] | None = None) -> Iterator[RunFolder]:
    """Claim the folder, new or to be resumed.

    `resolved` is whatever else decides the results, such as a prompt file's text or a digest of the input.
    """
    location = Location.of(settings.folder)
    config = {
        "format_version": settings.FORMAT_VERSION,
        "job": settings.job,
        "settings": settings.model_dump(mode="json"),
        "resolved": plain(dict(resolved or {})),
        "versions": _versions(),
    }
    config["first_format_version"] = first_format_version(settings)
    _check_reusable(location, settings, config)
    with exclusive(location) as check_held:
        if settings.wandb:
            from rayjobs.runs.tracking import start_run

            start_run(settings)
        (location / "config.json").write_json(config)
        yield RunFolder(location, settings, config, check_held)


def first_format_version(settings: JobSettings) -> int:
    """The format in which the job's folder was begun, whose way of making keys it keeps."""
    stored = _stored_config(Location.of(settings.folder))
    return stored.get("first_format_version", stored["format_version"]) if stored else settings.FORMAT_VERSION


def planned(settings: JobSettings, **plan: Any) -> Outcome:
    """The end of a dry run: print the settings and `plan`, such as `samples` and `resources`."""
    summary = plain({"job": settings.job, "settings": settings.model_dump(mode="json"), **plan})
    summary["settings"]["out"] = settings.folder
    print(printable(json.dumps(summary, indent=2, ensure_ascii=False)))
    return Outcome(Location.of(settings.folder), summary, [])


def _check_reusable(location: Location, settings: JobSettings, config: dict[str, Any]) -> None:
    fix = "Choose another --out, or delete that folder."
    if "/runtime_resources/working_dir_files/" in location.address:
        raise InputError(
            f"{settings.folder} lies in the submitted job's working directory, which Ray deletes. Set --out "
            "to a bucket (s3://, gs://) or an absolute path on a shared mount."
        )
    if location.exists() and not location.is_dir():
        raise InputError(f"--out {location} is a file. Name a folder.")
    if not (stored := _stored_config(location)):
        if taken := [name for name in ("config.json", *OUTPUTS) if (location / name).exists()]:
            raise InputError(
                f"{location} is not a run folder, and its {taken[0]} would be overwritten. {fix}"
            )
        return
    if stored["format_version"] > settings.FORMAT_VERSION:
        raise InputError(f"{location} was written by a newer calib. Upgrade, or choose another --out.")
    if all(
        file.name == "config.json" or file.name.endswith((".arrow", ".permit"))
        for file in location.files(recursive=True)
    ):
        return  # an attempt that saved nothing binds nobody
    if stored["job"] != settings.job:
        raise InputError(f"{location} holds a run of `{stored['job']}`. {fix}")
    if changed := changes(stored, settings, config["resolved"]):
        raise InputError(f"{location} holds results of other settings: {'; '.join(changed)}. {fix}")


def _stored_config(location: Location) -> dict[str, Any] | None:
    try:
        stored = (location / "config.json").read_json() if (location / "config.json").exists() else None
    except OSError as error:
        raise InputError(f"Cannot reach {location}: {error}. Check --out and its credentials.") from None
    return stored if isinstance(stored, dict) and "format_version" in stored else None


def _versions() -> dict[str, str]:
    versions = {}
    for library in LIBRARIES:
        with suppress(metadata.PackageNotFoundError):
            versions[library] = metadata.version(library)
    return versions
