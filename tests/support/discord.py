"""A strict stand-in for Discord's API and Gateway, on loopback. `faults` lists each breach."""

import itertools
import json
import queue
import re
import threading
import time

import trio
import trio_websocket as websockets

from tests.support.servers import Server

TOKEN, USER, CHANNEL = "MTAw.bot-token.of-a-test", "200000000000000001", "300000000000000001"
BOT = {
    "id": "100000000000000001",
    "username": "bus",
    "discriminator": "0",
    "avatar": None,
    "bot": True,
}
PERSON = BOT | {"id": USER, "username": "owner", "bot": False}
_FIELDS = {"content", "components", "allowed_mentions", "flags", "nonce", "enforce_nonce", "tts"}


def _breaches(body):
    buttons = [button for row in body.get("components") or () for button in row["components"]]
    ids = [button["custom_id"] for button in buttons]
    rules = {
        "an unknown field": body.keys() <= _FIELDS,
        "content too long": len(body["content"].encode("utf-16-le")) <= 4000,
        "mentions are on": body.get("allowed_mentions", {}).get("parse") == [],
        "a long nonce": len(str(body.get("nonce"))) <= 25,
        "too many rows": len(body.get("components") or ()) <= 5,
        "a bad row": all(
            r["type"] == 1 and 0 < len(r["components"]) <= 5 for r in body.get("components") or ()
        ),
        "a repeated id": len(set(ids)) == len(ids),
        "a bad button": all(
            len(b["custom_id"]) <= 100 and 0 < len(b["label"]) <= 80 for b in buttons
        ),
    }
    return [name for name, holds in rules.items() if not holds]


class Discord:
    def __init__(self):
        self.token, self.logins_left, self.faults = TOKEN, 1000, []
        self.messages, self.callbacks, self.heard = {}, {}, []
        #: Answers for the next requests about messages, in place of the real ones.
        self.mishaps = []
        self.acknowledges, self._not_before = True, 0
        self._ids, self._clicks, self._line = itertools.count(4 * 10**17), {}, None
        self._session, self._events = None, []
        self._http, ready = Server(self._answer), queue.Queue()
        self.url = f"{self._http.url}/api/v10"
        self._thread = threading.Thread(target=trio.run, args=(self._serve, ready), daemon=True)
        self._thread.start()
        self._trio, self._scope, self.gateway = ready.get()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._trio.run_sync_soon(self._scope.cancel)
        self._thread.join()
        self._http.__exit__()

    @property
    def is_connected(self):
        return self._line is not None

    def count(self, op):
        return [frame["op"] for frame in self.heard].count(op)

    def click(self, message, label, user=USER, button=None):
        """Returns the interaction's id. While the bot is away, it is kept for a resume."""
        buttons = {b["label"]: b for row in message["components"] for b in row["components"]}
        data = {"component_type": 2, "custom_id": button or buttons[label]["custom_id"]}
        id = str(next(self._ids))
        self._clicks[id] = time.monotonic()
        click = {
            "id": id,
            "token": f"click-{id}",
            "type": 3,
            "version": 1,
            "application_id": BOT["id"],
        }
        click |= {
            "data": data,
            "message": message,
            "user": PERSON | {"id": user},
            "channel_id": CHANNEL,
        }
        click |= {"channel": self._channel(), "attachment_size_limit": 1, "entitlements": []}
        self._in_trio(self._dispatch, "INTERACTION_CREATE", click)
        return id

    def drop(self, code=4000):
        self._in_trio(self._close, code)

    def say(self, op, data=None):
        self._in_trio(self._line.send_message, json.dumps({"op": op, "d": data}))

    def _in_trio(self, job, *arguments):
        trio.from_thread.run(job, *arguments, trio_token=self._trio)

    def _channel(self):
        return {"id": CHANNEL, "type": 1, "recipients": [PERSON]}

    def _answer(self, request):
        status, body = self._route(request, request.path.partition("?")[0].removeprefix("/api/v10"))
        return status, {"Content-Type": "application/json"}, [json.dumps(body).encode()]

    def _route(self, request, path):
        body = json.loads(request.body or "{}")
        if found := re.fullmatch(r"/interactions/(\d+)/click-\1/callback", path):
            if time.monotonic() > self._clicks[found[1]] + 3:
                return 404, {"code": 10062}
            if self.callbacks.setdefault(found[1], body) is not body:
                return 400, {"code": 40060}
            return 200, {"interaction": {"id": found[1], "type": 3}}
        if not re.match(r"DiscordBot \(.+\)", request.headers["user-agent"]):
            self.faults.append("a wrong User-Agent")
        if request.headers.get("authorization") != f"Bot {self.token}":
            return 401, {"code": 0, "message": "401: Unauthorized"}
        if time.monotonic() < self._not_before:
            self.faults.append("a request within retry_after")
        limit = {
            "total": 1000,
            "remaining": self.logins_left,
            "reset_after": 3_600_000,
            "max_concurrency": 1,
        }
        application = {
            "id": BOT["id"],
            "name": "bus",
            "description": "",
            "icon": None,
            "owner": PERSON,
        }
        application |= {"bot_public": False, "bot_require_code_grant": False, "verify_key": ""}
        fixed = {
            "GET /gateway/bot": {"url": self.gateway, "shards": 1, "session_start_limit": limit},
            "GET /users/@me": BOT,
            "GET /oauth2/applications/@me": application,
        }
        if (name := f"{request.method} {path}") in fixed:
            return 200, fixed[name]
        if name == "POST /users/@me/channels":
            return (
                (200, self._channel())
                if str(body["recipient_id"]) == USER
                else (400, {"code": 50007})
            )
        return self._message(name, body)

    def _message(self, name, body):
        if not (
            found := re.fullmatch(
                rf"POST /channels/{CHANNEL}/messages|PATCH /channels/{CHANNEL}/messages/(\d+)", name
            )
        ):
            return 404, {"code": 0}
        if breaches := _breaches(body):
            self.faults += breaches
            return 400, {"code": 50035}
        mishap = self.mishaps.pop(0) if self.mishaps else None
        if mishap == 429:
            self._not_before = time.monotonic() + 0.3
            return 429, {"retry_after": 0.3, "global": False}
        same = (
            m["id"]
            for m in self.messages.values()
            if body.get("enforce_nonce") and m.get("nonce") == body["nonce"]
        )
        id = found[1] or next(same, None) or str(next(self._ids))
        blank = {
            "id": id,
            "channel_id": CHANNEL,
            "author": BOT,
            "type": 0,
            "edited_timestamp": None,
        }
        blank |= dict.fromkeys(("attachments", "embeds", "mentions", "mention_roles"), ())
        blank |= dict.fromkeys(("pinned", "mention_everyone", "tts"), False)
        self.messages[id] = self.messages.get(id, blank) | body
        return (mishap, {}) if mishap else (200, self.messages[id])  # It is stored all the same.

    async def _serve(self, ready):
        async with trio.open_nursery() as nursery:
            server = await nursery.start(
                websockets.serve_websocket, self._converse, "127.0.0.1", 0, None
            )
            ready.put(
                (
                    trio.lowlevel.current_trio_token(),
                    nursery.cancel_scope,
                    f"ws://127.0.0.1:{server.port}",
                )
            )

    async def _converse(self, request):
        self.faults += ["a wrong version or encoding"] * ("v=10&encoding=json" not in request.path)
        line = await request.accept()
        try:
            await line.send_message(json.dumps({"op": 10, "d": {"heartbeat_interval": 1000}}))
            while True:
                await self._take(line, frame := json.loads(await line.get_message()), request.path)
                self.heard.append(frame)
        except websockets.ConnectionClosed as closed:
            if line is self._line:
                self._line = None
                self._session = None if closed.reason.code in (1000, 1001) else self._session

    async def _take(self, line, frame, path):
        op, data = frame["op"], frame["d"]
        if op == 1:
            if self.acknowledges:
                await line.send_message(json.dumps({"op": 11}))
        elif data["token"] != self.token:
            await line.aclose(4004)
        elif op == 2:
            self.faults += ["privileged intents"] * bool(data["intents"])
            self.logins_left -= 1
            self._session, self._events, self._line = str(next(self._ids)), [], line
            ready = {
                "v": 10,
                "user": BOT,
                "guilds": [],
                "application": {"id": BOT["id"], "flags": 0},
            }
            await self._dispatch(
                "READY",
                ready
                | {"session_id": self._session, "resume_gateway_url": f"{self.gateway}/resume"},
            )
        elif op == 6 and data["session_id"] == self._session and path.startswith("/resume"):
            self._line = line
            for event in self._events[data["seq"] :]:
                await line.send_message(event)
            await self._dispatch("RESUMED", {})
        else:
            await line.send_message(json.dumps({"op": 9, "d": False}))

    async def _dispatch(self, name, data):
        self._events.append(json.dumps({"op": 0, "s": len(self._events) + 1, "t": name, "d": data}))
        if self._line:
            await self._line.send_message(self._events[-1])

    async def _close(self, code):
        line, self._line = self._line, None
        self._session = None if code in (4007, 4009) else self._session
        await line.aclose(code)
