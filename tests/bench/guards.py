"""How often the rules on paths and secrets would have asked, in work that nobody wrote for them.

Each commit of this repository is taken as a push and as a landing. Each file of the published
libraries in `.tools`, and of the Python packages that are installed here, is taken as newly added.
"""

import sysconfig
from collections import Counter
from pathlib import Path

import trio

from mosaic_broker.config.variables import settings_of
from mosaic_broker.git import screening
from mosaic_broker.landing import concerns
from mosaic_broker.repositories.git import Git
from tests.bench.figures import Figure

CHECKOUT = Path(__file__).parents[2]


async def _history():
    git, settings = Git.at(CHECKOUT), settings_of({"suites": ["make test"]})
    commits = (await git.run("rev-list", "--no-merges", "--min-parents=1", "HEAD")).split()
    held, asked, twice = {}, {}, 0
    for commit in commits:
        if harms := await screening.harms(git, [commit], {}):
            held[commit] = harms
        changed = await concerns.entries(git, f"{commit}^", commit)
        if found := await concerns.of(git, changed, settings, ".", commit):
            asked[commit] = [each.text for each in found]
        twice += bool(await concerns.altered_tests(git, changed, settings, "."))
    for name, found in (
        ("Pushes that are held", held),
        ("Landings that ask despite a grant", asked),
    ):
        reasons = Counter(each.partition(":")[0] for listed in found.values() for each in listed)
        yield Figure(
            name,
            100 * len(found) / len(commits),
            "%",
            f"of {len(commits)} commits: {dict(reasons)}",
        )
    yield Figure("Landings that test twice", 100 * twice / len(commits), "%", "they alter a test")


def _files(name, top):
    files = [path for path in top.rglob("*") if path.is_file() and path.suffix != ".pyc"]
    is_guarded, secrets, guarded = screening.matcher(concerns.GUARDED), [], []
    for path in files:
        content, inner = path.read_bytes(), "/".join(path.relative_to(top).parts[1:])
        if b"\0" not in content[:8000] and any(
            screening.secrets_in(inner, content.decode(errors="replace"), {})
        ):
            secrets.append(str(path.relative_to(top)))
        if is_guarded(inner):
            guarded.append(str(path.relative_to(top)))
    yield Figure(f"Secrets in {name}", len(secrets), "files", f"of {len(files)}: {secrets[:12]}")
    yield Figure(f"Guarded paths in {name}", len(guarded), "files", f"{guarded[:30]}")


def measure():
    async def collected():
        return [figure async for figure in _history()]

    yield from trio.run(collected)
    yield from _files("two libraries", CHECKOUT / ".tools/toolchains/libraries")
    yield from _files("Python packages", Path(sysconfig.get_path("purelib")))
    yield from _files("Node packages", CHECKOUT / ".tools/node/lib/node_modules/npm/node_modules")
