"""The `busctl` command group. A verb's module loads only when the verb is used."""

import gc
from importlib import import_module

import click

from mosaic_client import console
from mosaic_schema import __version__
from mosaic_schema.errors import Usage

#: Each heading of the help, with its verbs and the module that defines each.
_SECTIONS = {
    "Set up": {
        **dict.fromkeys(("setup", "role", "project", "rehearse"), "setup"),
        **dict.fromkeys(
            ("init", "check", "config", "resolve-role", "schema", "reload"), "settings"
        ),
        **dict.fromkeys(("service", "doctor"), "setup"),
        **dict.fromkeys(("completion", "demo"), "settings"),
    },
    "Run the team": {
        "status": "status",
        **dict.fromkeys(("login", "launch", "up", "attach", "logs"), "runs"),
        **dict.fromkeys(("pause", "resume", "stop", "down"), "runs"),
        "revoke": "status",
        "t3": "integrations",
    },
    "Answer and instruct": {
        "brief": "status",
        **dict.fromkeys(("watch", "web", "passkeys"), "desks"),
        **dict.fromkeys(("inbox", "open", "resolve", "answer", "send", "ack"), "inbox"),
        **dict.fromkeys(("standing", "hosts"), "approvals"),
    },
    "Requirements and tasks": {
        **dict.fromkeys(("requirements", "requirement"), "requirements"),
        "tasks": "tasks",
        "task": "tasks",
        "sync": "sync",
        "tracker": "integrations",
    },
    "Look things up": {
        **dict.fromkeys(("log", "thread", "reports", "show", "search", "measures"), "records"),
        "usage": "status",
        "export": "records",
    },
    "Keep the record": dict.fromkeys(
        ("verify", "checkpoint", "backup", "adopt-reports"), "evidence"
    ),
}
VERBS = {verb: module for section in _SECTIONS.values() for verb, module in section.items()}


class _Verbs(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(VERBS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in VERBS:
            return None
        members = vars(import_module(f"mosaic_broker.cli.{VERBS[cmd_name]}")).values()
        gc.freeze()  # What is loaded lives as long as the process, so no collection need visit it.
        gc.set_threshold(2_000)
        return next(m for m in members if isinstance(m, click.Command) and m.name == cmd_name)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for heading, verbs in _SECTIONS.items():
            commands = filter(None, (self.get_command(ctx, verb) for verb in verbs))
            with formatter.section(heading):
                formatter.write_dl([(f"{c.name:<13}", c.get_short_help_str(62)) for c in commands])


@click.group(cls=_Verbs, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, message="%(version)s")
def busctl() -> None:
    """The operator's end of Mosaic Bus.

    Each verb has --help with examples, and --json after its arguments. The exit status is 0 when
    done, 1 when refused, 2 for wrong usage, and 4 when no daemon answers. The verbs of systemd's
    busctl are passed on to it.
    """


def run(arguments: list[str]) -> int:
    def command() -> int:
        try:
            return int(busctl.main(arguments, "busctl", standalone_mode=False) or 0)
        except click.exceptions.NoArgsIsHelpError as error:
            error.show()
            return Usage.exit_status
        except click.UsageError as error:
            path = error.ctx.command_path if error.ctx else "busctl"
            words = error.format_message()
            stop = "." if words[-1:].isalnum() else ""
            raise Usage(f"{words}{stop} See `{path} --help`.") from None
        except click.Abort:
            raise KeyboardInterrupt from None

    return console.guarded("busctl", arguments, command)
