"""T3 Code: all that the bus knows of its HTTP interface, which its makers are replacing.

`reach` finds the running server and checks its version. `Turn` is the channel: mail for a role
starts a turn in the role's thread, also while nobody holds the role.
"""

import json
import os
import time
import uuid
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import httpx
import trio

from mosaic_broker.config import editing
from mosaic_broker.config.files import read_json
from mosaic_broker.config.t3 import Pairing, Seats
from mosaic_broker.integrations.channels import Arrived, Channel, Undelivered
from mosaic_broker.mail import queries as mail_queries
from mosaic_broker.runs import wakes
from mosaic_broker.server.callers import Actor
from mosaic_broker.storage.ledger import Ledger
from mosaic_broker.storage.store import timestamp
from mosaic_schema.errors import RemoteUnavailable
from mosaic_schema.inert import one_line
from mosaic_schema.mail import Message

KNOWN_VERSIONS = ("0.0.42",)

_API, _OAUTH = "/api/orchestration", "urn:ietf:params:oauth"
_DRIVERS = {"claude": "claudeAgent", "codex": "codex"}
_SECONDS, _START_SECONDS, _LOOK_SECONDS = 10, 120, 0.3
_START_FAILED = "provider.turn.start.failed"
_AGAIN = "Run `busctl t3 setup`."

#: Never the mail itself, because T3 presents each turn as the person's words.
_TEXT = "Mosaic Bus: you have mail. Read it, deal with it, and acknowledge it."


class Server:
    """Each failure is a `RemoteUnavailable`, whose words hold no token."""

    def __init__(self, http: httpx.AsyncClient, home: Path, about: dict[str, Any]) -> None:
        self._http, self._home = http, home
        self.version, self.environment = str(about["serverVersion"]), str(about["environmentId"])

    async def pair(self, program: str, version: str | None) -> Pairing:
        """With the least scope that can start a turn."""
        command = [program, "auth", "pairing", "create", "--json", "--label=Mosaic Bus"]
        made = await trio.run_process(
            [*command, f"--base-dir={self._home}"],
            capture_stdout=True,
            capture_stderr=True,
            check=False,
        )
        if made.returncode:
            said = one_line(made.stderr.decode(errors="replace"), 300)
            raise RemoteUnavailable(f"`t3 auth pairing create` failed: {said} Mend that.")
        form = {
            "grant_type": f"{_OAUTH}:grant-type:token-exchange",
            "subject_token": json.loads(made.stdout)["credential"],
            "subject_token_type": "urn:t3:params:oauth:token-type:environment-bootstrap",
            "requested_token_type": f"{_OAUTH}:token-type:access_token",
            "scope": "orchestration:read orchestration:operate",
        }
        given = (await self._http.post("/oauth/token", data=form)).raise_for_status().json()
        ends = time.time() + given["expires_in"]
        return Pairing(str(self._home), self.environment, given["access_token"], ends, version)

    def add_provider(self, instance: str, agent: str, program: Path) -> None:
        """T3 applies its settings as they change, which ends that provider's session."""
        file = self._home / "userdata" / "settings.json"
        settings = read_json(file) if file.exists() else {}
        entry = {
            "driver": _DRIVERS[agent],
            "displayName": instance,
            "config": {"binaryPath": str(program)},
        }
        before = settings.setdefault("providerInstances", {}).get(instance, {})
        if before != before | entry:
            settings["providerInstances"][instance] = before | entry
            editing.replace(file, json.dumps(settings, indent=2).encode())

    async def add_thread(self, title: str, folder: Path, instance: str, model: str) -> str:
        projects = (await self._http.get(f"{_API}/shell")).raise_for_status().json()["projects"]
        root = str(folder)
        project = next((each["id"] for each in projects if each["workspaceRoot"] == root), None)
        if not project:
            project = _id()
            await self._dispatch(
                "project.create", projectId=project, title=title, workspaceRoot=root
            )
        thread = _id()
        await self._dispatch(
            "thread.create",
            threadId=thread,
            projectId=project,
            title=title,
            modelSelection={"instanceId": instance, "model": model},
            runtimeMode="full-access",  # The bus's sandbox and gates set the limits.
            branch=None,
            worktreePath=None,
        )
        return thread

    async def instance_of(self, thread: str) -> str | None:
        """None if the thread is archived or gone."""
        found = await self._thread(thread)
        return str(found["modelSelection"]["instanceId"]) if found else None

    async def start_turn(self, thread: str, text: str, key: str) -> None:
        """Once for each `key`. T3's answer says only that it is stored, so this looks for more."""
        if not (before := await self._thread(thread)):
            raise RemoteUnavailable(f"The role's thread in T3 is archived or gone. {_AGAIN}")
        id = str(uuid.uuid5(uuid.NAMESPACE_URL, key))
        message = {"messageId": id, "role": "user", "text": text, "attachments": []}
        modes = {name: before[name] for name in ("runtimeMode", "interactionMode")}
        await self._dispatch(
            "thread.turn.start", commandId=id, threadId=thread, message=message, **modes
        )
        earlier = (before["latestTurn"] or {}).get("turnId")
        with trio.move_on_after(_START_SECONDS):
            while now := await self._thread(thread):
                at = next((m["createdAt"] for m in now["messages"] if m["id"] == id), "later")
                failures = (each for each in now["activities"] if each["kind"] == _START_FAILED)
                if any(failure["createdAt"] >= at for failure in failures):
                    break
                turn = now["latestTurn"] or {}
                joined = turn.get("state") == "running" and turn.get("turnId") == earlier
                if joined or turn.get("requestedAt", "") >= at:
                    return
                await trio.sleep(_LOOK_SECONDS)
        raise RemoteUnavailable("T3 could not start the role's agent. Its thread there says why.")

    async def _thread(self, id: str) -> dict[str, Any] | None:
        reply = await self._http.get(f"{_API}/threads/{id}")
        return None if reply.status_code == 404 else reply.raise_for_status().json()["thread"]

    async def _dispatch(self, type: str, **fields: object) -> None:
        command = {"type": type, "commandId": _id(), "createdAt": timestamp(time.time())} | fields
        (await self._http.post(f"{_API}/dispatch", json=command)).raise_for_status()


@asynccontextmanager
async def reach(
    home: Path, pairing: Pairing | None, version: str | None = None
) -> AsyncIterator[Server]:
    """`version` is accepted as well as the known ones."""
    try:
        runtime = json.loads((home / "userdata" / "server-runtime.json").read_bytes())
        os.kill(runtime["pid"], 0)  # Or the token could go to whoever has taken its port since.
        async with httpx.AsyncClient(
            base_url=runtime["origin"], timeout=_SECONDS, trust_env=False
        ) as http:
            server = Server(http, home, (await http.get("/.well-known/t3/environment")).json())
            if server.version not in (*KNOWN_VERSIONS, version, pairing and pairing.version):
                found = one_line(server.version, 40)
                raise RemoteUnavailable(
                    f"T3 is at version {found}, and Mosaic Bus knows only "
                    f"{', '.join(KNOWN_VERSIONS)}. Install that, or try it with "
                    f"`busctl t3 setup --accept-version {found}`."
                )
            if pairing and pairing.environment != server.environment:
                raise RemoteUnavailable(f"Another T3 than the paired one answers. {_AGAIN}")
            if pairing:
                http.headers["authorization"] = f"Bearer {pairing.token}"
            yield server
    except httpx.HTTPStatusError as error:
        status = error.response.status_code
        words = "T3 refused the bus's token" if status in (401, 403) else f"T3 answered {status}"
        raise RemoteUnavailable(f"{words}. {_AGAIN}") from None
    except (OSError, httpx.HTTPError):
        raise RemoteUnavailable("T3 does not answer. Start it, as with `t3 serve`.") from None
    except (ValueError, LookupError, TypeError):
        words = f"T3 speaks otherwise than {KNOWN_VERSIONS[-1]} does. Install that."
        raise RemoteUnavailable(words) from None


def _id() -> str:
    return str(uuid.uuid4())


@dataclass(frozen=True)
class Turn(Channel):
    async def attempt(self, tx: Ledger, message: Message) -> Arrived:
        tx.begin_turn()
        role = Actor(self.config.business(self.business), self.role)
        head = tx.head.seq
        if wakes.is_covered(tx, role, message):
            return Arrived()
        if held := wakes.why_held(tx, role, message):
            raise Undelivered(held)
        if not (pairing := Seats(self.config).pairing()):
            raise Undelivered(f"The bus is not paired with T3. {_AGAIN}")
        key = f"{message.id}/{mail_queries.count_failures(tx, message.seq)}"
        try:
            async with reach(Path(pairing.home), pairing) as server:
                await server.start_turn(self.address or "", _TEXT, key)
        except RemoteUnavailable as refusal:
            raise Undelivered(refusal.message) from None
        return Arrived(None, lambda tx: wakes.woke(tx, role, head))
