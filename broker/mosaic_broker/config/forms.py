"""The forms that text in a configuration file can be held to, each with its words for people."""

from typing import Annotated

from msgspec import Meta

_WORD = Meta(pattern=r"^[^\x00-\x20]+\Z", description="one word, without spaces")
_ARGUMENT = Meta(pattern=r"^[^\x00]*\Z", description="text without a NUL character")
_LOCATION = Meta(pattern=r"^(/|~/)[^\x00]*\Z", description="a path that starts with / or ~/")
_URL = Meta(
    pattern=r"^https?://[^\s@/?#]+(/[^\s?#]*)?\Z",
    description="an address such as https://host:3456, with no password or query",
)
_ORIGIN = Meta(
    pattern=r"^(https://[A-Za-z0-9.-]*[A-Za-z][A-Za-z0-9-]*|http://localhost)(:[0-9]{1,5})?/?\Z",
    description="an address such as https://desk.example.org, with a name and no path",
)
_PREFIX = Meta(pattern=r"^\s*[\w./~]", description="the first words of a command")
_ENV_NAME = Meta(
    pattern=r"^[A-Za-z_][A-Za-z0-9_]*\Z", description="an environment variable's name alone"
)
_DURATION = Meta(
    pattern=r"^ *[1-9][0-9]{0,4} ?[smhd] *\Z",
    description="a duration such as 90s, 15m, 8h or 2d, or a number of seconds",
)
_SNOWFLAKE = Meta(pattern=r"^[0-9]{5,25}\Z", description="an id of digits, and not a user's name")
_TIME = Meta(pattern=r"^ *([01]?[0-9]|2[0-3]):[0-5][0-9] *\Z", description="a time such as 07:00")

Word = Annotated[str, _WORD]
Argument = Annotated[str, _ARGUMENT]
Command = Annotated[list[Argument], Meta(min_length=1)]
Location = Annotated[str, _LOCATION]
Prefix = Annotated[str, _PREFIX]
Origin = Annotated[str, _ORIGIN]
Url = Annotated[str, _URL]
EnvName = Annotated[str, _ENV_NAME]
Snowflake = Annotated[str, _SNOWFLAKE]
TimeOfDay = Annotated[str, _TIME]
Count = Annotated[int, Meta(ge=0, le=10**9)]
Duration = Annotated[str, _DURATION] | Annotated[float, Meta(gt=0, le=10**9)]


def wanted(problem: str) -> str | None:
    """The words for the form whose pattern a validation error quotes."""
    forms = (
        _WORD,
        _ARGUMENT,
        _LOCATION,
        _URL,
        _ORIGIN,
        _PREFIX,
        _ENV_NAME,
        _DURATION,
        _TIME,
        _SNOWFLAKE,
    )
    return next((form.description for form in forms if repr(form.pattern) in problem), None)
