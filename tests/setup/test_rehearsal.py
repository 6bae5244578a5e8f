"""`busctl rehearse`, and how `setup` and `project add` end with it."""

import json
import os
import signal

import pytest

from mosaic_broker.host import processes
from tests.support.packages import need
from tests.support.screens import Screen
from tests.support.servers import Server
from tests.support.teams import LANDING, Latch, hook
from tests.support.world import until


@pytest.fixture
def shop(stopped):
    """A sealed team with no daemon, whose operator has a proxy that answers for every name."""
    need("bwrap", "bubblewrap")
    need("curl")
    stopped.commit_project()
    stopped.remote = stopped.add_remote()
    stopped.set_variables(LANDING)
    with Server(lambda _: (200, {}, [b"package"])) as internet:
        stopped.env["http_proxy"] = f"http://127.0.0.1:{internet.server_port}"
        yield stopped


def problems(world, *flags):
    done = world.busctl("rehearse", *flags, "--json")
    assert done.returncode == (0 if done.json["ok"] else 1)
    return " ".join(f"{each['message']} {each['fix']}" for each in done.json["findings"])


def doctor(world):
    found = world.busctl("doctor", "--json").json["findings"]
    return [(each["level"], each["message"]) for each in found if each["check"] == "rehearsal"]


def saved(world, key):
    return json.loads(world.business_file.read_text())["vars"].get(key)


def test_it_runs_the_remotes_branch_and_doctor_shows_the_result_until_settings_change(shop):
    assert doctor(shop) == [("warn", "shop has never been rehearsed.")]
    shop.git("rm", "README.md")
    shop.git("commit", "-m", "Unpushed")
    shop.set_variables({"workspace.setup": ["touch built"], "suites": ["ls README.md built"]})
    done = shop.busctl("rehearse")
    assert done.returncode == 0, done.stdout
    assert f"passed on main at {shop.git('rev-parse', 'HEAD^')[:8]}" in done.stdout
    assert "$ touch built\n    done in" in done.stderr
    assert [level for level, _ in doctor(shop)] == ["ok"]

    shop.set_variables({"suites": ["printf 'red \\033[2J'; false"]})
    ((level, words),) = doctor(shop)
    assert (level, "changed since: `suites`" in words) == ("warn", True)
    failed = shop.busctl("rehearse")
    assert (failed.returncode, "| red" in failed.stdout, "\033" in failed.stdout) == (
        1,
        True,
        False,
    )
    assert doctor(shop)[1][0] == "fail"


@pytest.mark.parametrize(
    ("variables", "words"),
    [
        ({"suites": ["false"]}, "The tests fail on main itself"),
        ({"workspace.setup": ["exit 3"]}, "The install step fails on main"),
        (
            {"suites": ["sh -c 'frobnicate -x'"]},
            "the program frobnicate, which is not on your PATH",
        ),
        ({"suites": ["env frobnicate"]}, "the program frobnicate"),
        ({"suites": ["cat {home}/data/prices"]}, "data/prices, which a sandbox hides"),
        ({"suites": ["cat ~/data/prices"]}, "add it to `sandbox.readOnly`"),
        ({"suites": [". ./local.env"]}, "local.env in your checkout"),
        ({"suites": ["curl -f http://packages.invalid"]}, "--allow packages.invalid"),
        ({"suites": ["sleep 600"], "suites.deadline": 2}, "Raise `suites.deadline`"),
        ({"landing.branch": "trunk"}, "has no branch trunk"),
        ({"sandbox.readOnly": ["/absent"]}, "/absent (sandbox.readOnly) does not exist"),
    ],
)
def test_each_failure_is_named_with_its_fix(shop, variables, words):
    (shop.home / "data").mkdir()
    (shop.home / "data/prices").touch()
    (shop.project / "local.env").touch()
    shop.set_variables(json.loads(json.dumps(variables).replace("{home}", str(shop.home))))
    before = shop.business_file.read_text()
    assert words in problems(shop)
    assert shop.business_file.read_text() == before


def test_an_allowed_host_that_is_down_is_named(shop):
    with Server() as registry:
        suite = f"curl -f --noproxy '' {registry.url}"
        shop.set_variables({"suites": [suite], "network.allow": [registry.address]})
    assert f"{registry.address} cannot be reached" in problems(shop)


def test_a_remote_that_takes_no_push_fails_it_though_the_tests_pass(shop):
    shop.git("clone", shop.remote, other := shop.root / "other")
    shop.git("remote", "set-url", "origin", other)
    assert "has main checked out" in problems(shop)
    shop.git("remote", "set-url", "origin", shop.root / "absent.git")
    assert "cannot be read" in problems(shop)

    def reading_only(request):
        name = request.path.partition("?")[0].lstrip("/")
        served = "receive-pack" not in request.path and (shop.remote / name).is_file()
        return (200, {}, [(shop.remote / name).read_bytes()]) if served else (403, {}, [])

    shop.git("-C", shop.remote, "update-server-info")
    del shop.env["http_proxy"]
    with Server(reading_only) as forge:
        shop.git("remote", "set-url", "origin", f"http://127.0.0.1:{forge.server_port}/")
        assert "takes no push from the bus" in problems(shop)


def test_it_learns_the_public_hosts_that_are_needed_and_no_others(shop):
    fetch = "curl -fsS http://index.invalid && curl -fsS http://files.invalid:8080"
    suite = "curl -fsS http://telemetry.invalid; true"
    shop.set_variables({"workspace.setup": [fetch], "suites": [suite]})
    done = shop.busctl("rehearse", "--yes")
    assert done.returncode == 0, done.stdout
    assert saved(shop, "network.allow") == ["index.invalid", "files.invalid:8080"]
    assert "Allowed   index.invalid, files.invalid:8080" in done.stdout
    assert "telemetry.invalid, which it does without" in done.stdout

    shop.set_variables({"network.allow": ["index.invalid"]})  # Field case 67.
    assert "--allow files.invalid:8080" in problems(shop, "--yes")
    assert saved(shop, "network.allow") == ["index.invalid"]


def test_only_a_person_opens_a_private_address_or_a_path(shop):
    (prices := shop.home / "prices").write_text("1")
    with Server(lambda _: (200, {}, [])) as database:
        host = f"127.0.0.1:{database.server_port}"
        shop.set_variables({"suites": [f"curl -fsS http://{host} && cat {prices}"]})
        assert f"--allow {host}" in problems(shop, "--yes")
        with Screen(shop, "sh", "-c", "busctl rehearse; read _", width=200) as screen:
            screen.shows("It is on your own machine or network. May the agents reach it? [y/N]")
            screen.press("y", "Enter")
            screen.shows("May the agents read that? [y/N]")
            screen.press("y", "Enter")
            screen.shows("Nothing failed.")
    assert (saved(shop, "network.allow"), saved(shop, "sandbox.readOnly")) == (
        [host],
        [str(prices)],
    )


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_an_interruption_leaves_no_process_and_no_result(shop, number):
    latch = Latch(shop)
    shop.set_variables({"suites": [latch.script], "sandbox.writable": [str(latch.folder)]})
    rehearsal = shop.spawn("busctl", "rehearse")
    latch.wait()
    started = processes.descendants(rehearsal.pid)
    rehearsal.send_signal(number)
    said = rehearsal.communicate()[1].decode()
    assert all(processes.await_exit(pid, 30) for pid in started)
    if number != signal.SIGKILL:
        assert (rehearsal.returncode, "Interrupted" in said, "Traceback" in said) == (
            130,
            True,
            False,
        )
    assert "never been rehearsed" in doctor(shop)[0][1]
    latch.open()
    assert shop.busctl("rehearse").returncode == 0


def test_the_projects_commit_hook_is_tried_too_and_only_warns(shop):
    (shop.project / ".git/hooks").mkdir(exist_ok=True)
    hook(shop.project / ".git", "pre-commit", "curl -fsS http://lint.invalid && frobnicate")
    done = shop.busctl("rehearse", "--yes")
    assert (done.returncode, "pre-commit hook fails" in done.stdout) == (0, True), done.stdout
    assert saved(shop, "network.allow") == ["lint.invalid"]


@pytest.fixture
def set_up(shop):
    """Runs `busctl setup` on a project that has no business yet."""
    shop.business_file.unlink()
    shop.business_file = shop.business_file.with_stem("shop")
    yield lambda *flags, **options: shop.busctl("setup", *flags, **options)
    os.kill(pid := shop.desk.status().pid, signal.SIGTERM)
    until(lambda: processes.await_exit(pid))


def test_setup_fails_with_its_rehearsal_and_leaves_a_running_bus(shop, set_up):  # Field case 61.
    done = set_up("--yes", "--suite", "python3 -m absent_runner")
    assert (done.returncode, "Nothing failed" in done.stdout) == (1, False)
    assert all(words in done.stdout for words in ("No module named", "Failed: rehearsal."))
    assert shop.busctl("status").returncode == 0

    mended = set_up("--yes", "--suite", "curl -f http://index.invalid", "--json")
    assert (mended.returncode, mended.json["facts"]["Allowed"]) == (0, "index.invalid")
    assert "index.invalid" in shop.desk.plan("coder").variables["network.allow"]

    shop.git("clone", shop.remote, till := shop.root / "till")
    added = shop.busctl("project", "add", till, "--suite", "false")
    assert (added.returncode, "till: The tests fail on main" in added.stdout) == (1, True)
    assert shop.desk.plan("coder", "till").variables["suites"] == ["false"]


def test_a_project_that_fits_no_build_system_is_asked_and_told(shop, set_up):
    unasked = set_up("--yes")
    assert (unasked.returncode, "a review alone lets it land" in unasked.stdout) == (0, True)
    asked = set_up(input="\ntest -e built\ntouch built\ny\n")
    assert (asked.returncode, "a review alone lets it land" in asked.stderr) == (0, True)
    assert (saved(shop, "workspace.setup"), saved(shop, "suites")) == (
        ["touch built"],
        ["test -e built"],
    )


def test_a_second_setup_keeps_every_edit(shop, set_up):  # Field case 67.
    (shop.project / "Makefile").write_text("test:\n\ttrue\n")
    shop.git("add", "Makefile")
    shop.env["PIP_INDEX_URL"] = "http://127.0.0.1:3141/simple"
    set_up("--yes", "--suite", "true")
    assert "127.0.0.1:3141" in saved(shop, "network.allow")
    edits = {"network.allow": [], "suites": [], "harness.mode": "interactive"}
    with shop.editing(reload=False) as business:
        business["vars"] |= edits | {"limits.tokensPerDay": 0, "supervision.restart": False}
        del business["vars"]["landing.branch"]
    with shop.editing("roles/cto.json", reload=False) as cto:
        cto["authority"]["withinRole"].remove("git.push.working")
    before = {file: file.read_text() for file in shop.places.config.rglob("*.json")}
    again = set_up("--yes")
    assert (again.returncode, "--suite 'make test'" in again.stdout) == (0, True), again.stdout
    assert {file: file.read_text() for file in before} == before


def test_setup_says_what_a_cloud_provider_needs(shop, set_up):  # Field case 67.
    env = {"CLAUDE_CODE_USE_BEDROCK": "1", "AWS_REGION": "eu-west-1"}
    done = set_up("--yes", "--harness", "claude", env=env | {"AWS_BEARER_TOKEN_BEDROCK": "s3cret"})
    assert all(words in done.stdout for words in ("Bedrock", "sandbox.env", "credentials"))
    assert ("s3cret" in done.stdout, "Key       none\n" in done.stdout) == (False, True)
