"""The `calib` command, and the one place where errors become messages and exit statuses."""

import sys
from collections.abc import Sequence
from importlib import import_module

import click

from calib.errors import InputError, JobError
from rayjobs.settings import JOBS, settings_class

# Commands that are not jobs: each is `command` in the module named here.
TOOLS = {"list": ("rayjobs.listing", "Show the benchmarks, presets and recipes.")}


class Commands(click.Group):
    """Imports a command only when it is called."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return [*JOBS, *TOOLS]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name in TOOLS:
            return import_module(TOOLS[cmd_name][0]).command
        return _job_command(cmd_name) if cmd_name in JOBS else None

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([*JOBS.items(), *((name, text) for name, (_, text) in TOOLS.items())])


def _job_command(job: str) -> click.Command:
    from rayjobs.options import given_values, parameters

    model = settings_class(job)

    def start(config: str | None, **_: object) -> None:
        from rayjobs.settings.loading import build_settings, read_yaml

        flags = given_values(model, click.get_current_context())
        settings = build_settings(job, read_yaml(config) if config else {}, flags)
        import_module(f"rayjobs.{job}").run(settings)

    config = click.Option(["--config"], metavar="FILE", help="A YAML file of settings. Flags win over it.")
    return click.Command(job, params=[*parameters(model), config], callback=start, help=JOBS[job])


def main(arguments: Sequence[str] | None = None) -> int:
    commands = Commands(
        "calib",
        help="Make language models' confidence trustworthy and useful. Start with: calib run quickstart",
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
    )
    try:
        return commands.main(arguments, "calib", standalone_mode=False) or 0
    except click.ClickException as error:
        error.show()
        return 2
    except (InputError, JobError) as error:
        print(f"Error: {error}", file=sys.stderr)
        return 2 if isinstance(error, InputError) else 1
    except click.Abort:
        print("Stopped. Run the same command again to finish.", file=sys.stderr)
        return 1
