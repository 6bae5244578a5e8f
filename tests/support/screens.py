"""A program in a real terminal: a tmux server of the test's own."""

import os
import select
import subprocess

from tests.support.packages import need


class Screen:
    def __init__(self, world, *command, width=80, height=24, env=None):
        self._command = [need("tmux"), "-u", "-S", str(world.root / os.urandom(3).hex())]
        self._env = world.env | {"TERM": "xterm"} | (env or {})
        size = ("-x", str(width), "-y", str(height))
        self.tmux("-f", os.devnull, "new-session", "-d", *size, "-c", world.project, *command)
        # A control client hears of every change to the screen, so nothing here has to sleep.
        self._control = subprocess.Popen(
            [*self._command, "-C", "attach"],
            env=self._env,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        subprocess.run([*self._command, "kill-server"], capture_output=True)
        self._control.communicate()

    def text(self):
        return self.tmux("capture-pane", "-p")

    def shows(self, *words):
        """Waits until the screen has all of `words`, and returns it."""
        return self._until(lambda text: all(word in text for word in words), f"show {words}")

    def hides(self, word):
        return self._until(lambda text: word not in text, f"lose {word!r}")

    def _until(self, holds, what):
        while not holds(text := self.text()):
            changed = select.select([self._control.stdout], [], [], 30)[0]
            assert changed, f"The screen did not {what}:\n{text}"
            os.read(self._control.stdout.fileno(), 1 << 20)
        return text

    def press(self, *keys):
        self.tmux("send-keys", *keys)

    def submit(self, text):
        """Pasted, because Codex takes an Enter right after fast typing for a new line."""
        self.tmux("set-buffer", text, ";", "paste-buffer", "-p")
        self.shows(text)
        self.press("Enter")

    def resize(self, width, height):
        self.tmux("resize-window", "-x", str(width), "-y", str(height))

    def tmux(self, *arguments):
        command = [*self._command, *map(str, arguments)]
        return subprocess.check_output(command, env=self._env, encoding="utf-8")
