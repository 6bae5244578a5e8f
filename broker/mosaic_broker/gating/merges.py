"""Tells whether a `git merge` or `git pull` brings other work into a protected branch."""

from mosaic_broker.gating.programs import MERGE
from mosaic_broker.gating.pushes import is_protected
from mosaic_broker.gating.repository import Repository, Unresolved
from mosaic_broker.gating.verdicts import Finding, Surroundings
from mosaic_broker.gating.words import Options, known, names, read_options, without_secrets
from mosaic_broker.host.remotes import HEADS

_VALUED = names("-m -F -s -X --message --file --strategy --strategy-option --into-name --depth")
_LONGS = names("--abort --quit --continue --message --strategy --help")


def merge_options(arguments: list[str]) -> Options | None:
    """None if nothing would be merged."""
    options = read_options(arguments, _VALUED, longs=_LONGS)
    return None if options.has("--abort", "--quit", "--help", "-h", "--dry-run") else options


def pull_options(arguments: list[str]) -> Options | None:
    """None also if it names no branch, and so takes the current one's upstream."""
    options = merge_options(arguments)
    return options if options and len(options.operands) > 1 else None


def _upstream(repo: Repository) -> tuple[str, str]:
    remote = repo.get(f"branch.{repo.branch}.remote") or "origin"
    merge = repo.get(f"branch.{repo.branch}.merge") or repo.branch or ""
    return remote, merge.removeprefix(HEADS)


async def judge_merge(options: Options, repo: Repository, where: Surroundings) -> list[Finding]:
    """Raises Unresolved."""
    if not repo.branch or not is_protected(repo.branch, where):
        return []
    upstream = "refs/remotes/{}/{}".format(*_upstream(repo))
    sources = ["MERGE_HEAD"] if options.has("--continue") else options.operands
    if all(s in ("@{u}", "@{upstream}") or repo.full_name(s) == upstream for s in sources):
        return []
    commits = []
    for source in sources:
        if not (
            commit := known(source) and await repo.commit("@{-1}" if source == "-" else source)
        ):
            raise Unresolved("ref")
        commits.append(commit)
    return [Finding(MERGE, " ".join([HEADS + repo.branch, *commits]))]


async def judge_pull(options: Options, repo: Repository, where: Surroundings) -> list[Finding]:
    if not repo.branch or not is_protected(repo.branch, where):
        return []
    if tuple(word.removeprefix(HEADS) for word in options.operands) == _upstream(repo):
        return []
    # The commit is not known until it has been fetched.
    source = " ".join(map(without_secrets, options.operands))
    return [Finding(MERGE, f"{HEADS}{repo.branch} pull {source}", not known(source))]
