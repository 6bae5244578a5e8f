"""The small verbs around an installation."""

from functools import partial
from pathlib import Path

import click
from click.shell_completion import get_completion_class

from mosaic_broker.busctl.verbs.declaring import as_json, connection, tell, verb
from mosaic_broker.config.scaffold import name_for, scaffold
from mosaic_broker.host.places import Places
from mosaic_broker.host.processes import user_name


@verb("init", "init --business acme --project ~/src/shop")
@click.option("--business", metavar="ID", help="The team's name.  [default: the project's]")
@click.option("--project", "root", default=".", type=click.Path(path_type=Path), help="Its folder.")
def init(business: str | None, root: Path) -> None:
    """Write a first configuration, with four roles.

    A file that exists is never overwritten.
    """
    root = root.expanduser().resolve()
    project = name_for(root)
    outcome = scaffold(Places.from_environment(), business or project, project, root, user_name())
    lines = [f"{what:<8}{path}" for what, paths in outcome.items() for path in paths]
    lines.append("\nNext: start `mosaic-busd`, then `busctl launch coder -- bash`.")
    tell(outcome, "\n".join(lines))


@verb("reload")
def reload() -> None:
    """Apply edited configuration files.

    If one is invalid, the daemon keeps the last valid set.
    """
    reloaded = connection().reload()
    lines = [f"Warning: {warning}" for warning in reloaded.warnings]
    tell(reloaded, "\n".join([*lines, f"Reloaded {', '.join(reloaded.businesses)}."]))


@verb("demo", "demo --web")
@click.option("--web", is_flag=True, help="Leave a scripted team running, at the web desk.")
def demo(web: bool) -> None:
    """Show the whole story, in a temporary place."""
    from mosaic_broker.busctl.demo.story import tell_story

    if web:
        from mosaic_broker.busctl.demo.evening import keep_running

        keep_running()
    elif as_json():
        lines: list[str] = []
        tell_story(lines.append)
        tell({"story": lines}, "")
    else:
        tell_story(partial(print, flush=True))


@verb("completion bash >> ~/.bashrc", "completion fish > ~/.config/fish/completions/busctl.fish")
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
def completion(shell: str) -> None:
    """Print the script that completes verbs, roles and decisions."""
    kind = get_completion_class(shell)
    assert kind is not None
    script = kind(click.get_current_context().find_root().command, {}, "busctl", "_BUSCTL_COMPLETE")
    tell({"script": script.source()}, script.source())
