"""The verb that opens the live view."""

import sys

import click

from mosaic_broker.busctl.verbs.declaring import (
    as_json,
    only_business_option,
    only_project_option,
    verb,
)
from mosaic_broker.host.places import Places
from mosaic_schema.errors import Usage


@verb("watch", "watch --business acme --project shop", name="watch")
@click.option("--unconfined", is_flag=True, help="Launch without a sandbox, as advisory runs.")
@only_business_option
@only_project_option
def watch(unconfined: bool, business: str | None, project: str | None) -> int:
    """See the team live, answer decisions and steer roles.

    The last line shows the keys, and `?` explains them.
    """
    if as_json() or not (sys.stdin.isatty() and sys.stdout.isatty()):
        raise Usage(
            "`busctl watch` needs a terminal, and has no JSON form. "
            "For a script, use `busctl log --follow --json`."
        )
    from mosaic_broker.busctl.watch.app import Watch
    from mosaic_broker.busctl.watch.scope import Scope

    places = Places.from_environment()
    places.check_runtime()
    app = Watch(Scope(places, business, project, unconfined))
    app.run()
    return app.return_code or 0
