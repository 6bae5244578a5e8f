"""Finds what makes a push harmful by itself: a changed CI definition, or a secret.

A forge runs a CI definition, with its secrets, as soon as that is on any branch. A secret is out as
soon as it is pushed, also if a later commit removes it. So each new commit is read, and of it only
the lines that it adds. The rules are few, so that they are seldom wrong. They do not look into a
binary file, or one of over 5 MB.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress

import trio

from mosaic_broker.config import credentials
from mosaic_broker.config.model import Config
from mosaic_broker.repositories.git import Git
from mosaic_schema.errors import Refusal
from mosaic_schema.git import Changeset
from mosaic_schema.inert import one_line

CI_DEFINITIONS = (
    *("/.github/workflows", "/.github/actions", "/.gitea/workflows", "/.forgejo/workflows"),
    *(".gitlab-ci.yml", "/.gitlab/ci", "/.circleci", "/.buildkite", "/.ci", "/.woodpecker*"),
    *("/.drone.yml", "/.travis.yml", "/.cirrus.yml", "/appveyor.yml", "/.appveyor.yml"),
    *("Jenkinsfile", "azure-pipelines.yml", "/bitbucket-pipelines.yml"),
)
_SHORTEST_SECRET = 8
_KEY_HEADER = r"-----BEGIN [A-Z ]*PRIVATE KEY(?: BLOCK)?-----"
#: A header alone is in any code that reads keys. So it counts at a file's start, or with its body.
_PRIVATE_KEY = re.compile(
    rf"\A{_KEY_HEADER}\s*$"
    rf"|^[ \t]*{_KEY_HEADER}\r?\n(?:[\w-]+: .*\n|\r?\n)*[ \t]*[A-Za-z0-9+/=]{{16,}}\s*$"
    rf"|{_KEY_HEADER}(?:\\r|\\n|[\s\"'+,]){{1,40}}[A-Za-z0-9+/]{{40}}",
    re.MULTILINE,
)
#: Tokens whose issuers give them a prefix, so that they can be told from any other text.
_TOKEN = re.compile(
    r"\b(?:gh[pousr]_\w{36}|github_pat_\w{60}|glpat-[\w-]{20}|npm_[A-Za-z0-9]{36}|AKIA[A-Z2-7]{16}\b"
    r"|pypi-AgE[\w-]{60}|xox[bp]-\d{9}[\w-]{20}|sk-(?:ant|proj)-[\w-]{60}|sk_live_[A-Za-z0-9]{24})"
)
_MADE_UP = re.compile(r"(?i)example|(.)\1{5}|12345|abcde")
_ENV_FILE = re.compile(r"(^|/)(\.envrc|[^/]*\.env|\.env\.[^/]*)$")
_EXAMPLE_FILE = re.compile(r"example|sample|template|\.dist\b|default", re.IGNORECASE)
_SETTING = re.compile(r"(?m)^[ \t]*(?:export +)?(\w+) *= *[\"']?([^\s\"']{4,})")
_SECRET_NAME = re.compile(r"(?i)^(?!.*PUBLI).*(SECRET|(TOKEN|PASSW(OR)?D|KEY|_PASS|CREDENTIALS?)$)")
_PASSWORD_IN_URL = re.compile(r"://[^:/]*:([^@/]{4,})@")
_PLACEHOLDER = re.compile(
    r"^[$<{#/.]|^(true|false|null|none|\d{1,5}|x+|\*+)$|change.?me|your|replace|placeholder",
    re.IGNORECASE,
)
_WILDCARDS = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}


def matcher(globs: Iterable[str]) -> Callable[[str], object]:
    """Whether a path matches any of the globs, which are read as in `.gitignore`.

    One with no slash matches at any depth, and one that names a folder matches all in it. Case is
    ignored, as a checkout on some systems does.
    """
    patterns = []
    for glob in globs:
        name = re.sub(r"^\./", "/", glob.strip()).rstrip("/")
        parts = re.findall(r"\*\*/|\*\*|\[[\w-]+\]|.", name.lstrip("/"))
        body = "".join(_WILDCARDS.get(p, p if len(p) > 1 else re.escape(p)) for p in parts)
        patterns.append(body if "/" in name else f"(?:.*/)?{body}")
    return re.compile(f"(?:{'|'.join(patterns) or '(?!)'})(?:/.*)?", re.I | re.DOTALL).fullmatch


def some(paths: list[str]) -> str:
    """A few of them, for a sentence."""
    shown = ", ".join(one_line(path, 80) for path in paths[:3])
    return f"{shown} and {len(paths) - 3} more" if paths[3:] else shown


def known_secrets(config: Config) -> dict[str, str]:
    """Each credential that the daemon can read, by a name that gives nothing away."""
    found = {}
    for business in config.businesses.values():
        owners = {role: seat.credentials for role, seat in business.seats.items()}
        for owner, held in (
            owners | {business.id: business.credentials | business.notifications}
        ).items():
            for service, reference in held.items():
                with suppress(Refusal):
                    found[f"{service} of {owner}"] = credentials.read(reference, service, [])
    return found


def scrubbed(change: Changeset, config: Config) -> Changeset:
    """A change is stored, and a commit's subject may hold a credential."""
    subjects = without_secrets("\n".join(commit.subject for commit in change.commits), config)
    for commit, subject in zip(change.commits, subjects.split("\n"), strict=False):
        commit.subject = subject
    return change


def without_secrets(text: str, config: Config) -> str:
    for secret in known_secrets(config).values():
        if len(secret) >= _SHORTEST_SECRET:
            text = text.replace(secret, "…")
    return text


async def harms(git: Git, commits: list[str], secrets: Mapping[str, str]) -> list[str]:
    """What pushing these commits would do, in words. `secrets` are by their names."""
    if not commits:
        return []
    given = "".join(f"{commit}\n" for commit in commits).encode()
    # Of a merge, only what neither parent has.
    show = ("-c", "core.bigFileThreshold=5m", "-c", "core.quotePath=false", "log", "--no-walk")
    show_each = (*show, "--stdin", "--cc", "--no-ext-diff", "--no-textconv")
    names = await git.attempt(
        *show_each, "--format=", "--name-only", "--no-renames", "-z", input=given
    )
    patches = await git.attempt(*show_each, "--format=%x00%B", "-p", "-U0", "-M", input=given)
    if names.status != 0 or patches.status != 0:
        return ["is too large to be checked for secrets"]
    paths = {path.strip("\n") for path in names.out.decode(errors="replace").split("\0")}
    found = await trio.to_thread.run_sync(
        _secrets_in, patches.out.decode(errors="replace"), secrets
    )
    if definitions := sorted(filter(matcher(CI_DEFINITIONS), paths)):
        found.append(f"changes a CI definition: {some(definitions)}")
    return found


def secrets_in(path: str, text: str, secrets: Mapping[str, str]) -> Iterator[str]:
    """The kinds of secret in lines that are added to a file."""
    if "PRIVATE KEY" in text and _PRIVATE_KEY.search(text):
        yield "a private key"
    if any(not _MADE_UP.search(token) for token in _TOKEN.findall(text)):
        yield "an access token"
    if _ENV_FILE.search(path) and not _EXAMPLE_FILE.search(path):
        settings = _SETTING.findall(text)
        values = [value for name, value in settings if _SECRET_NAME.search(name)]
        values += (found for _, value in settings for found in _PASSWORD_IN_URL.findall(value))
        if any(not _PLACEHOLDER.search(value) for value in values):
            yield "an environment file with secrets"
    for name, secret in secrets.items():
        if len(secret) >= _SHORTEST_SECRET and secret in text:
            yield f"the credential {name}"


def _secrets_in(log: str, secrets: Mapping[str, str]) -> list[str]:
    places: dict[str, dict[str, None]] = {}
    for commit in log.split("\0"):
        message, *files = re.split(r"\ndiff --(?:git|cc) ", commit)
        texts = [("a commit's message", message)]
        for patch in files:
            header, _, hunks = patch.partition("\n@@")
            path = header.rpartition("\n+++ ")[2].strip('"\t').removeprefix("b/")
            columns = 2 if hunks.startswith("@") else 1
            added = (
                line[columns:] for line in hunks.split("\n") if line[:columns] == "+" * columns
            )
            texts.append((path, "\n".join(added).removeprefix("\ufeff")))
        for path, text in texts:
            for kind in secrets_in(path, text, secrets):
                places.setdefault(kind, {})[path] = None
    return [f"adds {kind}: {some(list(paths))}" for kind, paths in places.items()]
