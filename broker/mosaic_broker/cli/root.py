"""The `busctl` command group. A verb's module loads only when the verb is used."""

import gc
from importlib import import_module

import click

from mosaic_client import console
from mosaic_schema import __version__
from mosaic_schema.errors import Usage

#: Under each heading of the help, in order: a module, and verbs that it defines.
_SECTIONS = {
    "Set up": [
        ("setup", "setup role project rehearse"),
        ("settings", "init check config resolve-role schema reload"),
        ("setup", "service doctor"),
        ("settings", "completion demo"),
    ],
    "Run the team": [
        ("status", "status"),
        ("runs", "login launch up attach logs pause resume stop down"),
        ("status", "revoke"),
        ("t3", "t3"),
    ],
    "Answer and instruct": [
        ("status", "brief"),
        ("desks", "watch web passkeys"),
        ("inbox", "inbox open resolve answer send ack"),
        ("approvals", "standing hosts"),
    ],
    "Requirements and tasks": [
        ("requirements", "requirements requirement"),
        ("tasks", "tasks task"),
        ("sync", "sync"),
        ("tracker", "tracker"),
    ],
    "Look things up": [
        ("records", "log thread reports show search measures"),
        ("status", "usage"),
        ("records", "export"),
    ],
    "Keep the record": [("evidence", "verify checkpoint backup adopt-reports")],
}
VERBS = {
    verb: module for rows in _SECTIONS.values() for module, verbs in rows for verb in verbs.split()
}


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
        for heading, rows in _SECTIONS.items():
            verbs = [verb for _, names in rows for verb in names.split()]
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
