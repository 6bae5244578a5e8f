"""The programs that deploy, publish or write to a forge, and which action a call of one takes.

`PROGRAMS` gives each one's options, and the function that judges a call of it. `judge` looks a call
up there, and describes it as a *target*: the exact text to which an approval is bound.
"""

import os
import re
import shlex
from collections.abc import Callable, Collection, Mapping
from typing import NamedTuple
from urllib.parse import unquote

from mosaic_broker.commands.words import (
    Call,
    Options,
    digest,
    known,
    names,
    read_options,
    unquoted,
    without_secrets,
)
from mosaic_broker.commands.wrappers import INTERPRETERS
from mosaic_broker.repositories.remotes import forge_of

MERGE, MINT, DEPLOY = "git.merge.protected", "credential.mint", "deploy"
PUSH, POLICY, MESSAGE = "git.push.protected", "policy.change", "message.external"

_READ_METHODS = names("GET HEAD OPTIONS")
_SECRET_FLAG = re.compile(r"token|pass|secret|auth|otp|key|cred|cookie|header|user|cert", re.I)
_PLAIN_FLAG = re.compile(r"--?[\w./:@-]+")
# Only these options' values are shown. Any other may be a body or a secret.
_SHOWN = names(
    "-X --request --method --url -R --repo --base --head --ref --tag --access --registry"
    " --repository --repository-url --hostname --style --filter --workspace --package --platform"
    " -n --namespace --context --kube-context --stack --stage --env --app --region --profile"
)

#: A write to the forge's API, by its path or GraphQL mutation. The first match counts.
_ENDPOINTS = (
    (r"/(pulls|merge_requests)/[^/]+/merge\b|/merges\b|mergePullRequest|AutoMerge", MERGE),
    (r"/(issues|pulls|merge_requests)\b", MESSAGE),
    (r"[/_](tokens?|keys|secrets|oauth2?|authorizations)\b", MINT),
    (r"/(releases|dispatches|deployments|pipelines?|rerun|packages)\b", DEPLOY),
    (
        r"protect|/(hooks|collaborators|members|teams|rulesets|transfer|admin|variables)\b"
        r"|(^|/)(repos/[^/]+/[^/]+|projects/[^/]+|user/repos|orgs/[^/]+(/repos)?)/?$",
        POLICY,
    ),
    (r"/(contents|git/refs|branches|tags)\b", PUSH),
)

_FORGE_READS = names(
    "list ls view show status diff checks checkout co clone download watch get search browse open"
    " help version completion trace lint verify verify-asset check set-default clean details"
)
_FORGE_LOCAL = names(
    "alias browse clone completion config extension help open search status version whoami"
)
#: By `noun verb`, else by noun. Any other write is a message.
_FORGE_WRITES = {
    **dict.fromkeys(["pr merge", "pr m", "pull merge", "pull m", "mr merge", "mr accept"], MERGE),
    **dict.fromkeys(names("auth login token ssh-key gpg-key deploy-key secret"), MINT),
    "repo deploy-key": MINT,
    **dict.fromkeys(names("release r workflow run ci pipeline job schedule action"), DEPLOY),
    **dict.fromkeys(names("repo ruleset variable org organization admin webhook branch"), POLICY),
}
_FORGE_GROUPS = names("deploy-key autolink asset assets user users secrets variables runs")
_API_BODY = names("-f -F -d --field --raw-field --input --data")
_CURL_BODY = names(
    "-d --data --data-ascii --data-binary --data-raw --data-urlencode --json -F --form"
    " --form-string -T --upload-file"
)
_WGET_BODY = names("--post-data --post-file --body-data --body-file")
_NO_EFFECT = ("--help", "--dry-run")

_DEPLOYER_VALUED = names(
    "-n --namespace --context --kube-context --kubeconfig --cluster --user --server --token -f"
    " --filename -l --selector -o --output -c --config --cwd -C -s --stack --stage --env -e -a"
    " --app --region --profile --project --set --values --endpoint-url --query -i --inventory"
    " --scope --subscription -g --resource-group --password --username -u -p -t"
)
_REHEARSALS = ("--help", "-h", "-help", "--version", "--dry-run", "--dryrun",
    "--check", "--syntax-check", "--list-tasks", "--list-hosts", "--preview-only")  # fmt: skip

_TERRAFORM = (
    "(run-all |run )?"
    "(apply|destroy|import|(un)?taint|force-unlock|state (mv|rm|push)|workspace delete) "
)
_KUBERNETES = (
    "(apply(?! view-last)|create|delete|edit|patch|replace|scale|autoscale|set|label|annotate|"
    "taint|expose|run|exec|cp|debug|drain|(un)?cordon|rollout (restart|undo|pause|resume)) "
)
_WRITING = "(deploy|create|delete|update|remove|set|start|stop|restart|apply|submit|up|rm|publish)"

#: For each program, a pattern for the start of its operands, each with a space after it.
_DEPLOYERS = {
    **dict.fromkeys(("terraform", "tofu", "terragrunt"), _TERRAFORM),
    **dict.fromkeys(("kubectl", "oc"), _KUBERNETES),
    **dict.fromkeys(
        ("fly", "flyctl"),
        "deploy|launch|destroy|scale (?!show)|secrets (set|unset|import)|"
        "(apps|machines?) (destroy|restart|stop|run)",
    ),
    **dict.fromkeys(("serverless", "sls", "sst"), "(deploy(?! list)|remove|rollback) "),
    "ansible-playbook": r"\S",
    "argocd": "app (sync|create|delete|rollback|set|patch) ",
    "aws": (
        r"s3 (rm|mv|mb|rb) |s3 (cp|sync) (\S+ )+s3://|(?!configure|sso|sts)\S+ "
        "(deploy |invoke |(create|delete|update|put|run|start|stop|terminate|modify|reboot)"
        "-(?!query))"
    ),
    "az": rf"(?!account|config|extension)(\S+ )*{_WRITING} ",
    "cdk": "(deploy|destroy|bootstrap|watch) ",
    "firebase": r"(deploy|\S+:(deploy|delete|disable)) ",
    "gcloud": rf"(?!config|auth|components)(\S+ )*{_WRITING} ",
    "helm": "(push|cm-push|install|upgrade|uninstall|delete|rollback) ",
    "helmfile": "(apply|sync|destroy) ",
    "heroku": r"(run|restart|\S+:(set|unset|destroy|scale|restart|rollback|release|push|promote)) ",
    "kamal": "(deploy|redeploy|rollback|setup|remove) ",
    "netlify": "(deploy|sites:delete) ",
    "pulumi": "(up|update|destroy|import|stack rm|state (delete|move|rename)) ",
    "sam": "(deploy|delete|sync) ",
    "vercel": r"$|(\.\S*|deploy|promote|rollback|redeploy|remove|rm|env (add|rm)) ",
    "wrangler": "((pages|versions) )?(deploy|publish|delete|rollback) |secret (put|delete) ",
}


class Surroundings(NamedTuple):
    """What the classifier is told about the run that makes the call."""

    #: The project's forge, as `host:port`, or as a host alone where its port is not known.
    forges: frozenset[str]
    #: For an action, the first words of the project's own commands that take it.
    commands: Mapping[str, list[str]]
    #: The addresses that lead to the push gate.
    gate_addresses: frozenset[str]
    #: The git settings of the run's workspace, and the branch it is on, before the call.
    git_settings: Mapping[str, list[str]]
    branch: str | None


class Finding(NamedTuple):
    action: str
    #: Exact, one line, at most 1000 characters, never a secret.
    target: str
    #: The target leaves open what would be done, or how often, so no approval can be bound to it.
    alone: bool = False


class Program(NamedTuple):
    judge: Callable[["Program", Options, Call, Surroundings], str | None]
    #: What is assumed of it when a command cannot be read.
    fallback: str
    #: Its options that take a value.
    valued: frozenset[str]
    #: Short options that carry a credential.
    secret: frozenset[str] = frozenset()
    #: For a publisher, the subcommands that publish.
    verbs: tuple[str, ...] = ()


def _endpoint_action(texts: list[str]) -> str:
    for pattern, action in _ENDPOINTS:
        if any(re.search(pattern, text) for text in texts):
            return action
    return MESSAGE


def _api_write(method: str, paths: list[str], bodies: list[str]) -> str | None:
    if method.upper() in _READ_METHODS:
        return None
    if any(path.endswith("graphql") for path in paths):
        text = " ".join(bodies)
        reads = known(text) and "{" in text and not re.search(r"mutation|query=@", text)
        return None if reads else _endpoint_action([text[:4096]])
    return _endpoint_action(
        [unquote(path.partition("?")[0][:4096].replace("%2F", "-")) for path in paths]
    )


def _forge_client(_: Program, options: Options, call: Call, where: Surroundings) -> str | None:
    if not options.operands or options.has("--help", "-h", "--dry-run"):
        return None
    noun, *rest = options.operands
    if noun == "api":
        bodies = options.values(*_API_BODY)
        method = options.last("-X", "--method") or ("POST" if bodies else "GET")
        return _api_write(method, rest, bodies)
    if noun in _FORGE_LOCAL or (not rest and known(noun)):
        return None
    verb = "".join(rest[:1])
    final = "".join(rest[1:2]) if verb in _FORGE_GROUPS else verb
    if options.has("--show-token"):
        return MINT
    # `tea issue 4` shows an issue, while `tea comment 4 text` writes one.
    if final in _FORGE_READS or (final.isdigit() and noun not in ("comment", "c")):
        return None
    noun = noun.removesuffix("es" if noun == "branches" else "s")
    return _FORGE_WRITES.get(f"{noun} {verb}") or _FORGE_WRITES.get(noun, MESSAGE)


def _to_forge(method: str, urls: list[str], bodies: list[str], where: Surroundings) -> str | None:
    def may_be_forge(url: str) -> bool:
        host, _, port = (forge_of(url if "://" in url else f"http://{url}") or "").partition(":")
        # Either usual port may redirect to the other, and one that is not known may be any.
        ports = {"80", "443"} if port in ("80", "443") else {port}
        return not known(host) or any(
            name in (host, host.removeprefix("api.")) and (not at or not port or at in ports)
            for name, _, at in (forge.partition(":") for forge in where.forges)
        )

    urls = [url for url in urls if may_be_forge(url[:4096])]
    return _api_write(method, urls, bodies) if urls else None


def _curl(_: Program, options: Options, call: Call, where: Surroundings) -> str | None:
    bodies = options.values(*_CURL_BODY)
    implied = "POST" if bodies and not options.has("-G", "--get") else "GET"
    methods = options.values("-X", "--request") or [implied]
    method = next((m for m in methods if m.upper() not in _READ_METHODS), "GET")
    return _to_forge(method, options.operands + options.values("--url"), bodies, where)


def _wget(_: Program, options: Options, call: Call, where: Surroundings) -> str | None:
    bodies = options.values(*_WGET_BODY)
    method = options.last("--method") or ("POST" if bodies else "GET")
    return _to_forge(method, options.operands, bodies, where)


def _httpie(_: Program, options: Options, call: Call, where: Surroundings) -> str | None:
    words = options.operands
    if not words or options.has("--offline"):
        return None
    method = ""
    if words[0].isalpha():
        method, *words = words
    bodies = [item for item in words[1:] if re.match(r"[^:=@]*(:=|=(?!=)|@)", item)]
    sends = bodies or options.has("--raw") or call.stdin is not None
    return _to_forge(method or ("POST" if sends else "GET"), words[:1], bodies, where)


def _publisher(program: Program, options: Options, call: Call, where: Surroundings) -> str | None:
    if any(name in _NO_EFFECT and value != "false" for name, value in options.flags):
        return None
    words = [word for word in options.operands if not word.startswith("+")]
    if words[:1] == ["workspace"]:
        words = words[2:]
    line = " ".join(words) + " "
    outputs = ",".join(options.values("-o", "--output"))
    pushes = any(value != "false" for value in options.values("--push"))
    builds = not names("build bake").isdisjoint(words[:3])
    if builds and (pushes or re.search("push=true|type=registry", outputs)):
        return DEPLOY
    return DEPLOY if line.startswith(tuple(f"{verb} " for verb in program.verbs)) else None


def _publishes(verbs: str, valued: str = "", secret: str = "") -> Program:
    shared = "--registry --repository --repository-url --tag --access --package"
    credentials = "--token --otp --password --username --api-key --key"
    flags = names(f"{shared} {credentials} {valued} {secret}")
    return Program(_publisher, DEPLOY, flags, names(secret), tuple(verbs.split(", ")))


def _deployer(program: Program, options: Options, call: Call, where: Surroundings) -> str | None:
    spelled = (word.partition("=") for word in call.arguments)
    if any(name in _REHEARSALS and value not in ("false", "none") for name, _, value in spelled):
        return None
    # Terraform's long options have one dash, and would be read as letters.
    words = [word for word in call.arguments if not re.match(r"-[a-z][a-z-]{2,}(=|$)", word)]
    operands = read_options(words, program.valued).operands
    line = "".join(f"{word} " for word in operands[:8])
    deploys = not known(*operands[:1]) or re.match(_DEPLOYERS[call.program], line)
    return DEPLOY if deploys else None


_FORGE_CLIENT = Program(
    _forge_client,
    MESSAGE,
    _API_BODY - {"-d"}
    | names(
        "-X --method -H --header -R --repo --hostname -b --body -t --title --description -n --notes"
        " --message --body-file --token --password --base --head --ref --tag --style -l --login"
        " -q --jq --json --template --state --limit -L -o --output --label --assignee --value"
    ),
    names("-H"),
)
# In these two, -d, -m and -r take a value; in gh they are switches.
_TEA = _FORGE_CLIENT._replace(valued=_FORGE_CLIENT.valued | names("-d -m -r"))
_HTTPIE = Program(
    _httpie,
    MESSAGE,
    names("-a --auth -A --auth-type -o --output -p --print --raw --session --verify --timeout"),
    names("-a"),
)
_CONTAINERS = _publishes(
    "push, image push, manifest push, compose push, plugin push, buildx imagetools create",
    "-H --host -c --context --config -l --log-level -f --file -t -o --output --build-arg --secret"
    " --platform --creds --connection",
)
_NODE = _publishes(
    "publish, unpublish, deprecate, dist-tag add, dist-tag rm, npm publish",
    "--prefix -C --dir --cwd --workspace --filter -F --loglevel --userconfig",
)

PROGRAMS = {
    "gh": _FORGE_CLIENT,
    "glab": _TEA,
    "tea": _TEA,
    "curl": Program(
        _curl,
        MESSAGE,
        _CURL_BODY
        | names(
            "-X --request --url -H --header -u --user -o --output -w --write-out -A --user-agent -b"
            " --cookie -c --cookie-jar -e --referer -m --max-time -x --proxy -U --proxy-user -E"
            " --cert --key --pass --cacert -K --config -D --oauth2-bearer --retry --connect-timeout"
        ),
        names("-H -u -b -U -E"),
    ),
    "wget": Program(
        _wget,
        MESSAGE,
        _WGET_BODY
        | names("--method --header --user --password --http-user --http-password -O -o -P -U"),
    ),
    **dict.fromkeys(["http", "https", "xh"], _HTTPIE),
    **dict.fromkeys(["docker", "podman", "nerdctl", "buildah", "docker-compose"], _CONTAINERS),
    **dict.fromkeys(["pnpm", "yarn", "bun"], _NODE),
    "npm": _NODE._replace(valued=_NODE.valued | {"-w"}),
    **dict.fromkeys(
        ["uv", "poetry", "hatch", "flit", "pdm"],
        _publishes("publish", "-C --directory --project -r", "-u -p -t -a -P"),
    ),
    "twine": _publishes("upload", "-r", "-u -p"),
    "cargo": _publishes("publish, yank", "-p -C --config --manifest-path"),
    "gem": _publishes("push, yank", "--host", "-k"),
    **{
        name: Program(_deployer, DEPLOY, _DEPLOYER_VALUED, names("-u -p -t")) for name in _DEPLOYERS
    },
    "skopeo": _publishes("copy, sync", "--src-creds --dest-creds"),
}
_MENTION = re.compile(rf"\b(?:git|{'|'.join(PROGRAMS)})\b(?!://)")


def mentioned(text: str) -> list[str]:
    """Git and the programs of the table, where the text names them, however it quotes them."""
    return list(dict.fromkeys(_MENTION.findall(unquoted(text)) + _MENTION.findall(text)))


def judge(call: Call, where: Surroundings) -> list[Finding]:
    if (program := PROGRAMS.get(call.program)) is None:
        return []
    options = read_options(call.arguments, program.valued)
    if (action := program.judge(program, options, call, where)) is None:
        return []
    return [Finding(action, _target(program, options, call, action))]


def judge_own(call: Call, own: list[tuple[str, Call]]) -> list[Finding]:
    """For `gating.commands`: each action with a command that takes it."""
    actions = dict.fromkeys(action for action, prefix in own if _has_prefix(call, prefix))
    return [Finding(action, target_of(call), not known(*call.arguments)) for action in actions]


def target_of(call: Call, valued: Collection[str] = ()) -> str:
    """For a program that is not in the table. `valued` are its options that take a value."""
    plain = Program(_publisher, DEPLOY, frozenset(valued))
    return _target(plain, read_options(call.arguments, valued), call, DEPLOY)


def _has_prefix(call: Call, prefix: Call) -> bool:
    """The same program, with the prefix's words in their order and any others between."""
    program, given = _as_script(call)
    wanted, words = _as_script(prefix)
    rest = iter(given)  # Each `in` goes on from where the last one stopped.
    return program == wanted and all(word in rest for word in words)


def _target(program: Program, options: Options, call: Call, action: str) -> str:
    """Operands, then options. Credentials are dropped and other free text is digested."""
    flags = []
    # The word after a credential option that the table does not know was read as an operand.
    dropped = {
        following
        for word, following in zip(call.arguments, call.arguments[1:], strict=False)
        if word.startswith("--") and "=" not in word and word not in program.valued
        if _SECRET_FLAG.search(word)
    }
    for name, value in options.flags:
        if name in program.secret or _SECRET_FLAG.search(name):
            continue
        if not _PLAIN_FLAG.fullmatch(name):
            flags.append(f"<{digest(name + value)}>")
        elif name in _SHOWN or (name == "-t" and program is _CONTAINERS):
            flags.append(f"{name} {_quoted(value)}")
        else:
            flags.append(f"{name} <{digest(value)}>" if value else name)
    operands = []
    limit = len(call.arguments)
    if action in (MINT, POLICY) and program.judge is _forge_client:
        limit = 3  # `variable set NAME VALUE` has its secret among the operands.
    for index, word in enumerate(w for w in options.operands if w not in dropped):
        if program is _HTTPIE and index and re.match(r"[\w-]+:(?![=/]|\d+/)", word):
            continue  # A header, which may hold a credential.
        free = index >= limit or re.search(r"[\s=]", word.partition("?")[0])
        operands.append(f"<{digest(word)}>" if free else _quoted(word))
    fed = [f"< <{digest(call.stdin)}>"] if call.stdin else []
    return " ".join([call.program, *operands, *flags, *fed])


def _quoted(word: str) -> str:
    shown = without_secrets(word)
    return shlex.quote(shown) if " " in shown else shown


def _as_script(call: Call) -> tuple[str, list[str]]:
    """`bash scripts/ship.sh` is the same as `./scripts/ship.sh`."""
    words = [os.path.normpath(word) for word in call.arguments]
    operands = [word for word in words if not word.startswith("-")]
    if call.program in INTERPRETERS and operands:
        return os.path.basename(operands[0]), words[words.index(operands[0]) + 1 :]
    return call.program, words
