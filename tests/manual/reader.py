"""A reader who types a page's `console` blocks into real shells, and compares what they print.

The word before `$` names the shell: `you`, or a role. In what is printed, `...` stands for any
text, and times may differ. An id stands for whichever one is printed there first.
"""

import os
import re
import signal
import subprocess
import sysconfig
import time
from contextlib import suppress

from mosaic_broker.demo.stage import Stage
from mosaic_broker.host.bus import LocalBus
from mosaic_broker.host.processes import await_exit
from mosaic_schema.errors import Refusal

LAUNCH = "busctl launch {} --clone -- bash"
_BLOCK = re.compile(r"```console\n(.*?)```", re.DOTALL)
_STEP = re.compile(
    r"^(\w+)\$ ([^\n]*<<'EOF'\n.*?\nEOF|(?:[^\n]*\\\n)*[^\n]*)\n(.*?)(?=^\w+\$ |\Z)",
    re.DOTALL | re.MULTILINE,
)
_ID = r"\b[0-9a-f]{8}(?:-[0-9a-f-]{27}|[0-9a-f]{32})?\b"
_TIME = r"\d{4}-[\d-]{5}T[\d:.]+Z|\d\d-\d\d [\d:]{8}|\b\d+ ?[sm]\b"
_TIME += r"|\w{3} \d\d \w{3} (?:\d{4} )?[\d:]{5} [\w+-]+"
_PIECE = re.compile(rf"(?P<id>{_ID})|(?P<time>{_TIME})|(?P<any>\s*\.\.\.\s*)|(?P<gap>\s+)|.")
#: A person would look again until the bus has got there.
_LOOKS = re.compile(r"(busctl|mosaic) (inbox|tasks|task show|status|log|brief|hosts list)\b")
_END, _PATIENCE_SECONDS, _PAUSE_SECONDS = "-- the command has ended", 40, 0.3


def steps(text):
    """Each command's shell, the command, and what it prints."""
    return [step for block in _BLOCK.findall(text) for step in _STEP.findall(block)]


class Reader(Stage):
    def __init__(self):
        super().__init__()
        for name in ("XDG_CONFIG_HOME", "XDG_DATA_HOME"):
            del self.env[name]
        self.env["PATH"] = f"{sysconfig.get_path('scripts')}:/usr/bin:/bin"
        nowhere = "http://127.0.0.1:9/"  # Or `setup` would look up the registries' names.
        self.env |= dict.fromkeys(("PIP_INDEX_URL", "npm_config_registry", "GOPROXY"), nowhere)
        self.env |= {"PIP_CONFIG_FILE": os.devnull, "GOSUMDB": "off"}
        (self.home / ".gitconfig").write_text("[user]\nname = you\nemail = you@example.invalid\n")
        self._shells, self._ids = {}, {}

    def close(self):
        with suppress(Refusal), LocalBus(self.places) as bus:
            for supervisor in bus.stop().pids:
                await_exit(supervisor)
            os.kill(daemon := bus.status().pid, signal.SIGTERM)
            await_exit(daemon)
        for shell in self._shells.values():
            shell.communicate()
        super().close()

    def follow(self, shell, command, printed):
        gives_up = time.monotonic() + _PATIENCE_SECONDS * bool(_LOOKS.match(command))
        while not self._agrees(printed, output := self.type(shell, command)):
            assert time.monotonic() < gives_up, f"{shell}$ {command}\n{output}\nNot:\n{printed}"
            time.sleep(_PAUSE_SECONDS)

    def type(self, name, command):
        if name not in self._shells:
            self._shells[name] = subprocess.Popen(
                ["bash"] if name == "you" else LAUNCH.format(name).split(),
                env=self.env,
                cwd=self.home,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                encoding="utf-8",
            )
            self.type(name, "true")  # Past what a first launch says.
        if command == "exit":
            return self._shells.pop(name).communicate()[0]
        shell = self._shells[name]
        command = re.sub(_ID, lambda id: self._ids[id[0][:8]][: len(id[0])], command)
        print(f"{{ {command}\n}} </dev/null; echo '{_END}'", file=shell.stdin, flush=True)
        output = ""
        for line in shell.stdout:
            output += line
            if line.endswith(f"{_END}\n"):
                break
        return output.removesuffix(f"{_END}\n").replace(str(self.home), "/home/you")

    def _agrees(self, printed, output):
        forms = {"time": f"(?:{_TIME})", "any": ".*?", "gap": r"\s+", "id": f"({_ID})"}
        pieces = list(_PIECE.finditer(printed.strip()))
        pattern = "".join(forms.get(piece.lastgroup) or re.escape(piece[0]) for piece in pieces)
        if not (found := re.fullmatch(pattern, output.strip(), re.DOTALL)):
            return False
        ids = dict(self._ids)
        shown = (piece[0][:8] for piece in pieces if piece.lastgroup == "id")
        for name, real in zip(shown, found.groups(), strict=True):
            if ids.setdefault(name, real)[:8] != real[:8]:
                return False
        self._ids = ids
        return True
