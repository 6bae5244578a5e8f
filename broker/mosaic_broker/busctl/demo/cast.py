"""The demo's players. Each types real commands, and the demo stops if one ends unexpectedly."""

import json
import shlex
import subprocess
import time
from collections.abc import Callable
from typing import Any

from mosaic_broker.busctl.demo.stage import Stage
from mosaic_broker.host.programs import BUSCTL
from mosaic_schema.errors import InternalError

Say = Callable[[str], None]

_PATIENCE_SECONDS = 60
_END = "-- end of output, exit status "


class Player:
    """A shell: the operator's, or one that `busctl launch` started as a run."""

    def __init__(self, stage: Stage, say: Say, role: str, flags: tuple[str, ...] = ()) -> None:
        self.role, self._say = role, say
        launcher = [] if role == "human" else [*BUSCTL, "launch", role, *flags]
        self._shell = subprocess.Popen(
            launcher or ["sh"],
            env=stage.env,
            cwd=stage.project,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
        )
        self._run("true", 0)

    def type(self, command: str, *, expect: int = 0, stdin: object = None) -> str:
        self._say(f"  {self.role}$ {command}")
        feed = "" if stdin is None else f"printf %s {shlex.quote(json.dumps(stdin))} | "
        output = self._run(feed + command, expect)
        for line in output.splitlines():
            self._say(f"      {line}")
        return output

    def look_up(self, command: str) -> Any:
        """The command's JSON, off stage."""
        return json.loads(self._run(f"{command} --json", 0))

    def await_task(self, number: int, ready: Callable[[Any], bool]) -> Any:
        gives_up = time.monotonic() + _PATIENCE_SECONDS
        while not ready(task := self.look_up(f"busctl task show {number}")):
            if time.monotonic() > gives_up:
                raise InternalError(f"The demo waited in vain for the landing: {task['landing']}")
        return task

    def close(self) -> None:
        self._shell.communicate()

    def _run(self, command: str, expect: int) -> str:
        assert self._shell.stdin is not None
        assert self._shell.stdout is not None
        print(f"{command}; echo {_END}$?", file=self._shell.stdin, flush=True)
        output = ""
        for line in self._shell.stdout:
            if line == f"{_END}{expect}\n":
                return output
            output += line
            if line.startswith(_END):
                break
        raise InternalError(f"The demo expected status {expect} from `{command}`:\n{output}")
