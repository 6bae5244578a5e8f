"""A sealed run and its proxy. Each name leads to a server of the test's own."""

import base64
import io
import sys
import tarfile
import zipfile
from pathlib import Path

import pytest

from mosaic_broker.launcher.proxy.policies import PORT
from tests.support.packages import need
from tests.support.servers import Forwarder, Server, certificate
from tests.support.teams import LANDING, Team

PROXIED = "curl -sS --noproxy '' -m 20"


@pytest.fixture
def outside(world, server):
    """The operator's own proxy, behind which `*.test` are `server` and its twin with TLS."""
    trusted = certificate(world.home, "files.test", "other.test")
    with Server(lambda r: server.answer(r), trusted) as secure, Forwarder(server, secure) as proxy:
        proxy.env = dict.fromkeys(
            ("https_proxy", "http_proxy"), f"http://me:hunter2@127.0.0.1:{proxy.server_port}"
        )
        names = "SSL_CERT_FILE CURL_CA_BUNDLE REQUESTS_CA_BUNDLE GIT_SSL_CAINFO NODE_EXTRA_CA_CERTS"
        proxy.env |= dict.fromkeys(names.split(), str(trusted))
        yield proxy


@pytest.mark.boundary
def test_a_run_has_no_route_and_reaches_only_what_is_allowed(world, sealed, server):
    with Server() as other:
        run = sealed({"network.allow": [server.address]})
        assert run.must("tail -n +3 /proc/net/dev | cut -d: -f1") == "lo"
        for way in ("curl -sS", PROXIED, f"{PROXIED} --proxytunnel"):
            assert run.must(f"{way} {server.url}/a?b -d sent") == "served"
            assert run.sh(f"{way} --fail {other.url}").returncode
        assert other.requests == []
    assert {(r.path, r.body) for r in server.requests} == {("/a?b", b"sent")}
    shown = world.busctl("status").stdout
    assert ("api-only" in shown, "not enforced" in shown) == (True, False)


def test_a_roles_own_server_works_on_its_own_loopback(sealed):
    run = sealed()
    serving = run.start(sys.executable, "-um", "http.server", "8123", "--bind", "127.0.0.1")
    assert b"8123" in serving.stdout.readline()
    assert "Directory listing" in run.must("curl -sS http://localhost:8123/")


def test_a_refused_host_is_asked_about_once_and_allowed_until_withdrawn(world, sealed, outside):
    run, reviewer = sealed(env=outside.env), sealed(role="reviewer", env=outside.env)
    for url in ("https://files.test", "https://FILES.test./x"):
        assert "403" in run.sh(f"curl -sS {url}").stderr
    assert "files.test is not an allowed host" in run.must("curl -sS http://files.test")
    (asked,) = world.busctl("inbox", "--json").json["decisions"]
    assert (asked["action"], asked["target"]) == ("policy.change", "network.allow files.test")
    assert [event.subject for event in world.events("host.refused")] == ["files.test"]
    assert "The proxy refused files.test" in run.inbox().messages[0].body
    assert outside.tunnels == []

    world.desk.resolve(asked["id"], "approve")
    assert "You may reach files.test" in run.inbox().messages[-1].body
    assert run.must("curl -sS https://files.test http://files.test") == "servedserved"
    assert outside.tunnels == [
        ("files.test:443", f"Basic {base64.b64encode(b'me:hunter2').decode()}")
    ]
    assert "hunter2" not in run.must("env")
    assert reviewer.sh("curl https://files.test").returncode

    world.stop_daemon()
    assert run.must("curl -sS https://files.test") == "served"
    assert "The bus is away" in run.must("curl -sS http://other.test")
    world.start_daemon()
    assert "files.test" in world.busctl("hosts", "list").stdout
    assert world.busctl("hosts", "withdraw", "coder", "Files.test").returncode == 0
    assert run.sh("curl https://files.test").returncode
    assert world.busctl("hosts", "list", "--json").json == {"hosts": []}


def test_a_denial_stands_and_a_flood_of_hosts_raises_few_decisions(world, sealed):
    run = sealed()
    run.must("curl -sS http://files.test")
    world.desk.resolve(world.desk.open_decisions().decisions[0].id, "deny")
    assert "The human denied it" in run.must("curl -sS http://files.test")
    run.must("curl -sS 'http://host[1-120].test'")
    assert len(world.desk.open_decisions().decisions) == 10
    assert len(world.events("host.refused")) == 100


def test_tls_may_not_ask_an_allowed_host_for_another(sealed, outside):
    run = sealed({"network.allow": ["files.test"]}, env=outside.env)
    assert run.sh(
        "curl -sS --connect-to other.test:443:files.test:443 https://other.test"
    ).returncode
    assert run.must("curl -sS https://files.test") == "served"


def test_a_name_that_leads_to_a_private_address_needs_that_spelled_out(world, sealed, server):
    names = Path("/etc/hosts").read_text().splitlines()
    local = [n for line in names if line.startswith("127.0.0.1") for n in line.split()[1:]]
    if not (name := next((n for n in local if n != "localhost" and n[0].isalpha()), None)):
        pytest.skip("needs a second name for 127.0.0.1 in /etc/hosts")
    run = sealed({"network.allow": [f"{name}:{server.server_port}"]})
    fetch = f"{PROXIED} http://{name}:{server.server_port}/"
    assert "leads to the private address" in run.must(fetch)
    assert "your own machine or network" in world.desk.open_decisions().decisions[0].question
    world.set_variables({"network.allow": [f"{name}:{server.server_port}", server.address]})
    assert run.must(fetch) == "served"


def test_git_and_pip_work_with_no_setting(world, sealed, server, outside):
    world.commit_project()
    world.git("update-server-info")
    with zipfile.ZipFile(wheel := io.BytesIO(), "w") as files:
        files.writestr("toy-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: toy\nVersion: 1\n")
        files.writestr("toy-1.dist-info/WHEEL", "Wheel-Version: 1.0\nTag: py3-none-any\n")

    def answer(request):
        file = world.project / request.path[1:].partition("?")[0]
        if request.path.endswith(".whl"):
            return 200, {}, [wheel.getvalue()]
        return (200, {}, [file.read_bytes()]) if file.is_file() else (404, {}, [])

    server.answer = answer
    run = sealed({"network.allow": ["*.test"]}, env=outside.env)
    assert (
        run.must("git clone -q https://files.test/.git /tmp/c; cat /tmp/c/README.md") == "A shop."
    )
    pip = f"{sys.executable} -m pip download --no-index -d /tmp"
    assert "Saved" in run.must(f"{pip} https://files.test/toy-1-py3-none-any.whl")


@pytest.mark.harnesses
def test_npm_and_node_work_with_no_setting(sealed, server, outside):
    with tarfile.open(fileobj=(package := io.BytesIO()), mode="w:gz") as files:
        manifest, entry = (
            b'{"name": "toy", "version": "1.0.0"}',
            tarfile.TarInfo("package/package.json"),
        )
        entry.size = len(manifest)
        files.addfile(entry, io.BytesIO(manifest))
    server.answer = lambda request: (
        200,
        {},
        [package.getvalue() if "tgz" in request.path else b"served"],
    )
    node = str(Path(need("node")).parents[1])
    run = sealed({"network.allow": ["files.test"], "sandbox.readOnly": [node]}, env=outside.env)
    assert "added 1 package" in run.must("npm install --no-audit https://files.test/toy.tgz")
    for url in ("https://files.test", "http://files.test"):
        assert (
            run.must(f"""node -e 'fetch("{url}").then(r => r.text()).then(console.log)'""")
            == "served"
        )


def test_the_forge_is_no_allowed_host(world, sealed, server):
    world.commit_project()
    world.git("remote", "add", "origin", f"{server.url}/shop.git")
    assert sealed().sh(f"{PROXIED} --fail {server.url}").returncode
    assert server.requests == []


def test_bad_requests_and_a_thousand_idle_connections_cost_only_that_run(sealed, server):
    run, other = sealed({"network.allow": [server.address]}), sealed(role="cto")
    script = f"""
import resource, socket, sys
resource.setrlimit(resource.RLIMIT_NOFILE, (2000, 2000))
def connect(): return socket.create_connection(("127.0.0.1", {PORT}))
for start in (
    "\\x05\\x01\\x00", "GET /\\r\\n", "CONNECT a.test\\0.b.test:1", "CONNECT a.test",
    "GET ftp://a.test/", "GET http://a.test@{server.address}/",
):
    with connect() as line:
        line.sendall(start.encode() + b" HTTP/1.1\\r\\nHost: a\\r\\n\\r\\n")
        print(line.recv(12)[9:].decode(), end=" ")
idle = [connect() for _ in range(1000)]
for line in idle: line.send(b"GET ht")
print(flush=True)
sys.stdin.read()
"""
    flood = run.start(sys.executable, "-c", script)
    assert flood.stdout.readline().split() == [b"400"] * 6
    assert other.must(f"{PROXIED} {server.url}") == "served"
    assert flood.finish().returncode == 0
    assert run.must(f"{PROXIED} {server.url}") == "served"


def test_setup_and_suites_are_sealed_too_and_have_no_route(world, server):
    world.commit_project()
    world.add_remote()
    with Server() as other:
        world.give_credential("model", "s3cret", "coder")
        checks = [f"curl -f {server.url}", f"! curl -f {other.url}", f"! {PROXIED} -f {other.url}"]
        checks.append(f"! curl -f http://127.0.0.1:{PORT}/model/")
        settings = {"network.allow": [server.address]}
        settings |= {"model.baseUrl": other.url, "workspace.setup": checks[:2], "suites": checks}
        team = Team(world, LANDING | settings)
        team.land(team.approved("cart"))
        # The set-up in the clone, for the cache and in the landing, and then the suite.
        assert (len(server.requests), other.requests) == (4, [])
