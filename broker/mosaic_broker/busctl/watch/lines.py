"""The lines at the foot of a screen: what just happened, and which keys work."""

from rich.text import Text
from textual.widgets import Static

from mosaic_schema.inert import one_line


class Notice(Static):
    """Takes no room while it has nothing to say."""

    def __init__(self) -> None:
        super().__init__(markup=False)
        self.display = False

    def say(self, words: str, style: str = "green") -> None:
        self.update(Text(one_line(words), style))
        self.display = bool(words)

    def refuse(self, words: str) -> None:
        self.say("! " + " ".join(words.split("\n")), "bold red")


class Hints(Static):
    def offer(self, hints: dict[str, str]) -> None:
        self.update(
            Text("  ").join(
                Text.assemble((key, "bold cyan"), " ", one_line(meaning))
                for key, meaning in hints.items()
            )
        )
