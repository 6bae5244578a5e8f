"""Works out which refs a `git push` would write on which remote, and so which action it is."""

from fnmatch import fnmatchcase
from typing import NamedTuple

from mosaic_broker.gating.repository import Repository, Unresolved
from mosaic_broker.gating.verdicts import Finding, Surroundings
from mosaic_broker.gating.words import Options, digest, names, read_options, without_secrets
from mosaic_broker.host.remotes import HEADS, TAGS

WORKING, PROTECTED = "git.push.working", "git.push.protected"

_VALUED = names("-o --push-option --repo --receive-pack --exec --recurse-submodules")
_LONGS = (_VALUED - {"-o"}) | names(
    "--all --branches --mirror --tags --follow-tags --no-follow-tags --delete --prune --force"
    " --force-with-lease --force-if-includes --dry-run --no-dry-run --set-upstream --verbose"
    " --quiet --progress --porcelain --atomic --signed --thin --verify --no-verify --help"
)
_HARMLESS = _LONGS | names("--ipv4 --ipv6")


class _Update(NamedTuple):
    ref: str
    commit: str
    #: Why it is gated whichever ref it writes.
    reasons: tuple[str, ...] = ()


def is_protected(branch: str, where: Surroundings) -> bool:
    return any(fnmatchcase(branch, glob) for glob in where.protected)


def push_options(arguments: list[str]) -> Options | None:
    """None if nothing would be pushed."""
    options = read_options(arguments, _VALUED, longs=_LONGS)
    dry = [name for name, _ in options.flags if name in ("-n", "--dry-run", "--no-dry-run")]
    inert = options.has("-h", "--help") or (dry and dry[-1] != "--no-dry-run")
    return None if inert else options


async def judge_push(options: Options, repo: Repository, where: Surroundings) -> list[Finding]:
    """Raises Unresolved."""
    if any(
        n.startswith("--") and n[:5] != "--no-" and n not in _HARMLESS for n, _ in options.flags
    ):
        raise Unresolved("option")
    remote = next(iter(options.operands), None) or options.last("--repo") or _default_remote(repo)
    updates = await _updates(options, remote, repo)
    findings = []
    for url in _urls(remote, repo):
        for ref, commit, reasons in updates:
            branch = ref.removeprefix(HEADS)
            if ref.startswith(TAGS):
                reasons = (*reasons, "tag")
            working = (
                ref.startswith(HEADS)
                and not reasons
                and not is_protected(branch, where)
                and any(fnmatchcase(branch, glob) for glob in where.working)
            )
            note = f" ({', '.join(reasons)})" if reasons else ""
            findings.append(
                Finding(WORKING if working else PROTECTED, f"{url} {ref} {commit}{note}")
            )
    return findings


def _default_remote(repo: Repository) -> str:
    branch = f"branch.{repo.branch}"
    keys = (f"{branch}.pushremote", "remote.pushdefault", f"{branch}.remote")
    remotes = [key[7:-4] for key in repo.settings if fnmatchcase(key, "remote.*.url")]
    return next(filter(None, map(repo.get, keys)), remotes[0] if len(remotes) == 1 else "origin")


def _urls(remote: str, repo: Repository) -> list[str]:
    def rewritten(url: str, rule: str) -> str | None:
        rules = [
            (len(prefix), key[len("url.") : -len(rule)])
            for key, prefixes in repo.settings.items()
            if key.startswith("url.") and key.endswith(rule)
            for prefix in prefixes
            if url.startswith(prefix)
        ]
        length, base = max(rules, key=lambda found: found[0], default=(0, ""))
        return base + url[length:] if rules else None

    explicit = repo.all(f"remote.{remote}.pushurl")
    urls = []
    for url in explicit or repo.all(f"remote.{remote}.url") or [remote]:
        found = (not explicit and rewritten(url, ".pushinsteadof")) or rewritten(url, ".insteadof")
        if not found and url == remote and not set(url) & set("/:."):
            raise Unresolved("remote")
        urls.append(found or url)
    # An ssh user is part of the address, while an http one may be a token.
    return [u if u.startswith("ssh://git@") else without_secrets(u) for u in urls]


def _whole(repo: Repository, prefix: str, *reasons: str) -> _Update:
    """One update that stands for every ref under the prefix, bound to where they all are."""
    refs = sorted(item for item in repo.refs.items() if item[0].startswith(prefix))
    return _Update(f"{prefix}*", digest(repr(refs)), reasons)


async def _updates(options: Options, remote: str, repo: Repository) -> list[_Update]:
    if options.has("--mirror") or repo.enabled(f"remote.{remote}.mirror"):
        return [_whole(repo, "refs/", "mirror")]
    specs = options.operands[1:]
    if "tag" in specs[:-1]:
        at = specs.index("tag")
        specs[at : at + 2] = [TAGS + specs[at + 1]]
    if options.has("-d", "--delete"):
        specs = [f":{spec}" for spec in specs]
    elif options.has("--all", "--branches"):
        specs = [f"{HEADS}*"]
    elif specs:
        specs = [_mapped(spec, remote, repo) for spec in specs]
    elif not options.has("--tags"):
        specs = repo.all(f"remote.{remote}.push") or _default_specs(repo)
    updates = [update for spec in specs for update in await _resolve(spec, repo)]
    follows = options.has("--follow-tags") or repo.enabled("push.followtags")
    follows &= not options.has("--no-follow-tags") and any(r.startswith(TAGS) for r in repo.refs)
    if options.has("--tags") or follows:
        updates.append(_whole(repo, TAGS))
    if options.has("--prune"):
        updates.append(_whole(repo, "refs/", "prune"))
    if options.has("-f", "--force", "--force-with-lease"):
        return [u._replace(reasons=tuple(dict.fromkeys(("force", *u.reasons)))) for u in updates]
    return updates


def _follows_upstream(repo: Repository) -> bool:
    return repo.get("push.default") in ("upstream", "tracking")


def _default_specs(repo: Repository) -> list[str]:
    if repo.get("push.default") == "matching":
        return [":"]
    if not _follows_upstream(repo):
        return ["HEAD"]
    if (upstream := repo.get(f"branch.{repo.branch}.merge")) is None:
        raise Unresolved("upstream")
    return [f"HEAD:{upstream}"]


def _through(source: str, destination: str, ref: str) -> str | None:
    """Where a refspec, with or without a star, sends the ref."""
    before, star, after = source.partition("*")
    if not star:
        return destination if source == ref else None
    if not (ref.startswith(before) and ref[len(before) :].endswith(after)):
        return None
    return destination.replace("*", ref[len(before) : len(ref) - len(after)])


def _mapped(spec: str, remote: str, repo: Repository) -> str:
    """Settings can send even a named branch somewhere else."""
    if ":" in spec or (ref := repo.full_name(spec.removeprefix("+"))) is None:
        return spec
    for rule in repo.all(f"remote.{remote}.push"):
        source, _, destination = rule.removeprefix("+").partition(":")
        if found := _through(repo.full_name(source) or source, destination or source, ref):
            return f"{'+' * ('+' in (rule[0], spec[0]))}{ref}:{found}"
    upstream = repo.get(f"branch.{ref.removeprefix(HEADS)}.merge")
    return f"{spec}:{upstream}" if upstream and _follows_upstream(repo) else spec


async def _resolve(spec: str, repo: Repository) -> list[_Update]:
    reasons = ("force",) if spec.startswith("+") else ()
    source, _, destination = spec.removeprefix("+").partition(":")
    if not source and destination:
        return [_Update(_qualified(destination, "", repo), "-", ("delete",))]
    if "*" in (source := source or f"{HEADS}*"):
        sent = ((_through(source, destination or source, r), c) for r, c in repo.refs.items())
        if updates := [_Update(ref, commit, reasons) for ref, commit in sent if ref]:
            return updates
        raise Unresolved("ref")
    if source in ("HEAD", "@"):
        source = HEADS + repo.branch if repo.branch else "HEAD"
    ref = repo.full_name(source) or ""
    commit = await repo.commit(source)
    if commit is None or not (destination or ref):
        raise Unresolved("ref")
    return [_Update(_qualified(destination or ref, ref, repo), commit, reasons)]


def _qualified(name: str, source: str, repo: Repository) -> str:
    if name == "HEAD":
        raise Unresolved("ref")
    if name.startswith(("refs/", "heads/", "tags/")):
        return "refs/" + name.removeprefix("refs/")
    return (TAGS if source.startswith(TAGS) or TAGS + name in repo.refs else HEADS) + name
