"""One suite serves the real Gitea and the stand-in for GitHub."""

import pytest

from tests.support.forges import gitea, github
from tests.support.teams import LANDING, Team
from tests.support.world import until


class ForgeTeam(Team):
    def __init__(self, world, forge):
        self.forge = forge
        world.give_credential("git", forge.tokens["bus"])
        super().__init__(world, LANDING | {"tracker.pollInterval": 0.5})

    def pull(self, ref, other_than=None):
        """The task's pull request, once that has the tested commit."""

        def shown():
            landing = self.landing(ref)
            waits = landing.state in ("proposed", "waiting", "overdue", "refused", "blocked")
            if not waits or (other_than and landing.commit == other_than.head):
                return None
            return next((p for p in self.forge.pulls() if p.head == landing.commit), None)

        return until(shown, pause=0.2)

    def waits_for(self, ref, words):
        return until(
            lambda: words in ((found := self.landing(ref)).note or "") and found, pause=0.1
        )

    def closed(self, ref):
        self.world.wait_for("task.closed", subject=ref)
        return self.landing(ref)

    def mail_with(self, words, run=None):
        def found():
            return next((m for m in (run or self.coder).inbox().messages if words in m.body), None)

        return until(found, pause=0.1)

    def again(self, ref, branch, script):
        """Another round, on the task's own branch."""
        return self.approved(branch, script, ref=ref, start=branch)

    def needs_you(self):
        return [item.text for item in self.world.desk.brief().needs_you]

    def rounds_pass(self, count=3):
        """Until the bus has begun to read the issues so often again."""
        requests, first = self.forge.front.requests, ("type=issues", "per_page=100&page=1")
        start = len(requests)

        def begun():
            return [r for r in requests[start:] if "/issues?" in r.path and r.path.endswith(first)]

        until(lambda: len(begun()) >= count)


@pytest.fixture(scope="session")
def gitea_server():
    with gitea.serving() as server:
        yield server


@pytest.fixture(params=["gitea", "github"])
def forge(request, stopped):
    """The project is a checkout of it, with the owner's token in its remote, as many have."""
    if request.param == "github":
        found = github.Repository(stopped.root / "github")
    else:
        server = request.getfixturevalue("gitea_server")
        found = gitea.Repository(server, organisation=request.param == "gitea-with-teams")
    address = found.front.url.replace("//", f"//owner:{found.tokens['owner']}@")
    stopped.git("clone", f"{address}/{found.name}.git", ".")
    yield found
    found.close()
    files = [stopped.log, *stopped.bus_file.parent.glob("bus.sqlite*")]
    stored = b"".join(file.read_bytes() for file in files if file.exists())
    assert not any(token.encode() in stored for token in found.tokens.values())


@pytest.fixture
def team(forge, world):
    yield ForgeTeam(world, forge)
    for row in world.sql("SELECT ref, stage, note FROM landings"):  # Shown after a failure.
        print(*row)
