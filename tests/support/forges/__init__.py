"""The forges of the tests: a real Gitea, and a stand-in for GitHub.

Each gives a repository behind a `Front`, and the same acts of people on it. Its accounts are
`owner`, `bus`, `coder` and `writer`, who may write, and `stranger`, who may not.
"""

from typing import NamedTuple

from tests.support.servers import Server

WRITERS = ("bus", "coder", "writer")


class Pull(NamedTuple):
    number: int
    url: str
    #: open, closed or merged.
    state: str
    branch: str
    head: str
    title: str
    body: str


class Front(Server):
    """All that the bus sends passes here. A test's `intercept` gets each request, and a function
    that carries it out."""

    def __init__(self, serve):
        super().__init__(lambda request: self.intercept(request, lambda: serve(request)))
        self.reset()

    def reset(self):
        self.intercept = lambda request, carry_out: carry_out()
        self.requests.clear()

    def sent(self, method, ending):
        return [r for r in self.requests if r.method == method and r.path.endswith(ending)]
