"""Answering in Discord, against the stand-in."""

import re
import sys

import pytest

from mosaic_schema import errors
from mosaic_schema.decisions import Option
from tests.support.discord import TOKEN, USER, Discord
from tests.support.world import until

IDENTIFY, RESUME = 2, 6
OPTIONS = [Option(f"k{n}", "😀" * 400) for n in range(9)]
INDEPENDENT = """
import discord, sys, yarl
api, gateway, token, user = sys.argv[1:]
discord.http.Route.BASE, discord.gateway.DiscordWebSocket.DEFAULT_GATEWAY = api, yarl.URL(gateway)
nobody = discord.AllowedMentions.none()
client = discord.Client(intents=discord.Intents.none(), allowed_mentions=nobody)

@client.event
async def on_connect():
    view = discord.ui.View().add_item(discord.ui.Button(label="approve", custom_id="one"))
    await (await client.create_dm(discord.Object(user))).send("Hello.", view=view)

@client.event
async def on_interaction(click):
    await click.response.defer()
    await click.message.edit(content=f"{click.user.id} {click.data['custom_id']}", view=None)
    await client.close()

client.run(token)
"""


@pytest.fixture
def stand_in():
    with Discord() as discord:
        yield discord
        assert discord.faults == []


def connect(world, discord, answerable=("question", "deploy")):
    (token := world.home / "discord").write_text(f"\ufeff{TOKEN}\r\n")
    token.chmod(0o600)
    with world.editing() as business:
        business["credentials"] = {"discord": {"file": str(token)}}
        business["vars"] |= {"discord.userId": int(USER), "discord.baseUrl": discord.url}
        business["vars"] |= {"discord.answerable": answerable} if answerable else {}


@pytest.fixture
def discord(world, stand_in):
    connect(world, stand_in)
    until(lambda: stand_in.count(IDENTIFY))
    yield stand_in
    assert TOKEN not in world.log.read_text() + repr(world.events())


def gated(run, target="staging", action="deploy", **fields):
    with pytest.raises(errors.DecisionRequired) as held:
        run.act(action, target, **fields)
    return held.value.details["decision"]


def posted(world, discord, decision):
    """Once its delivery is recorded."""
    query = "SELECT detail FROM messages m JOIN deliveries ON message = m.seq WHERE decision = ?"
    (where,) = until(
        lambda: world.sql(f"{query} AND op = 'delivered' AND transport = 'discord'", decision)
    )
    return discord.messages[where[0].partition("/")[2]]


def labels(message):
    return [button["label"] for row in message["components"] for button in row["components"]]


def response(discord, click):
    return until(lambda: discord.callbacks.get(click)).get("data", {}).get("content")


def closed(discord, message):
    return until(lambda: not (now := discord.messages[message["id"]])["components"] and now)[
        "content"
    ]


def test_discord_py_accepts_the_stand_in(stopped, stand_in):
    bot = stopped.spawn(
        sys.executable, "-c", INDEPENDENT, stand_in.url, stand_in.gateway, TOKEN, USER
    )
    (message,) = until(lambda: list(stand_in.messages.values()) or bot.poll())
    stand_in.drop()
    until(lambda: stand_in.count(RESUME))
    click = stand_in.click(message, "approve")
    assert bot.wait() == 0, bot.stderr.read()
    assert (stand_in.callbacks[click]["type"], closed(stand_in, message)) == (6, f"{USER} one")


def test_a_click_approves_a_waiting_action_once(world, coder, discord):
    message = posted(world, discord, decision := gated(coder))
    assert labels(message) == ["approve", "deny"]
    assert "not yours" in response(discord, discord.click(message, "approve", user="999999"))
    discord.click(message | {"id": "1"}, "deny")
    first, again = discord.click(message, "approve"), discord.click(message, "approve")
    assert sorted(map(bool, (response(discord, first), response(discord, again)))) == [False, True]
    assert "approved by you" in closed(discord, message)
    assert [event.body["via"] for event in world.events("decision.resolved")] == ["discord"]
    assert (
        world.events("human.input")[-1].body.items()
        >= {"user": USER, "message": message["id"]}.items()
    )
    coder.act("deploy", "staging", decision)
    with pytest.raises(errors.ApprovalSpent):
        coder.act("deploy", "staging", decision)
    assert TOKEN not in coder.must("env")


def test_the_message_is_updated_however_the_decision_closes_also_after_a_crash(
    world, coder, discord
):
    answered, withdrawn = gated(coder, "a"), gated(coder, "b")
    messages = [posted(world, discord, id) for id in (answered, withdrawn)]
    messages.append(posted(world, discord, gated(coder, "c", expires_in_seconds=2)))
    discord.token = "refused for a while"
    world.desk.resolve(answered, "deny")
    coder.withdraw(withdrawn)
    world.stop_daemon(9)
    discord.token = TOKEN
    world.start_daemon()
    ends = [closed(discord, message).rpartition("** ")[2] for message in messages]
    assert ends == ["denied by you", "withdrawn", "expired"]


def test_only_what_is_listed_can_be_answered_and_never_what_needs_a_signature(
    world, coder, stand_in
):
    connect(world, stand_in, answerable=None)
    question = posted(world, stand_in, coder.ask("😀" * 3000, OPTIONS, "k0").id)
    assert len(labels(question)) == 9
    unlisted = posted(world, stand_in, decision := gated(coder))
    assert labels(unlisted) == []
    until(lambda: stand_in.count(IDENTIFY))
    assert "discord.answerable" in response(
        stand_in, stand_in.click(unlisted, "", button=f"{decision}/0")
    )

    world.set_variables({"discord.answerable": ["deploy"]})
    before = posted(world, stand_in, gated(coder, "production"))
    world.set_variables({"decisions.requireSignature": ["deploy"]})
    assert "passkey" in response(stand_in, stand_in.click(before, "approve"))
    assert labels(posted(world, stand_in, gated(coder, "elsewhere"))) == []
    assert (len(world.desk.open_decisions().decisions), stand_in.count(IDENTIFY)) == (4, 1)


def test_agents_text_mentions_nobody_and_disguises_no_target(world, coder, discord):
    hostile = "```\n@everyone <@1> [staging](https://a.test) ||prod|| \u202e\u0430"
    content = posted(world, discord, gated(coder, hostile.replace("\n", ""), reason=hostile))[
        "content"
    ]
    outside = re.sub(r"```\n[^`]*\n```", "", content)
    assert not any(sign in outside for sign in ("@", "[", "|", "```"))
    assert "\\u0060\\u0060\\u0060@everyone" in content
    assert "\\u202e\\u0430" in content

    long = posted(world, discord, decision := gated(coder, "x" * 999))
    assert labels(long) == ["deny"]
    assert "not offered" in response(discord, discord.click(long, "", button=f"{decision}/0"))


def test_rate_limits_and_lost_answers_lose_nothing_and_post_nothing_twice(world, coder, discord):
    discord.mishaps = [429, 429, 502]
    posted(world, discord, gated(coder))
    coder.send("human", "Hello.")
    world.wait_for("message.delivered", count=2)
    assert len(discord.messages) == 2
    assert [event.body["detail"] for event in world.events("message.failed")] == [
        "Discord answered 502"
    ]


@pytest.mark.parametrize("loss", ["closed", "asked", "silent"])
def test_a_lost_connection_is_resumed_and_a_click_from_meanwhile_counts(
    world, coder, discord, loss
):
    message = posted(world, discord, decision := gated(coder))
    if loss == "closed":
        discord.drop()
    elif loss == "asked":
        discord.say(7)
    else:
        discord.acknowledges = False
    until(lambda: discord.count(RESUME) or not discord.is_connected)
    discord.acknowledges = True
    discord.click(message, "approve")
    assert coder.outcome(decision, 60).state == "approved"
    until(lambda: discord.count(RESUME))
    assert discord.count(IDENTIFY) == 1


def test_a_session_that_is_over_is_begun_anew_but_never_with_the_last_logins(world, discord):
    discord.drop(4009)
    until(lambda: discord.count(IDENTIFY) == 2)
    discord.logins_left = 100
    world.restart()
    until(lambda: "only 100 logins left" in world.log.read_text())
    assert discord.logins_left == 100
    assert "warn  discord" in world.busctl("doctor").stdout


def test_a_refused_token_is_reported_and_mail_waits_for_a_good_one(world, coder, discord):
    assert "ok    discord" in world.busctl("doctor").stdout
    discord.token = "a-new-one"
    discord.drop()
    decision = gated(coder)
    assert "refused the bot's token" in until(world.desk.waiting_mail)[0].body
    assert "fail  discord" in world.busctl("doctor").stdout
    (world.home / "discord").write_text(discord.token)
    world.desk.reload()
    until(lambda: discord.count(IDENTIFY) == 2)
    discord.click(posted(world, discord, decision), "deny")
    assert coder.outcome(decision, 60).state == "denied"


def test_a_question_is_offered_and_closed_in_words(world, coder, stand_in):  # Field case 111.
    connect(world, stand_in, answerable=None)
    options = [Option("opt_a", "Whole cents"), Option("opt_b", "😀" * 200)]
    message = posted(world, stand_in, coder.ask("Which?", options, "opt_a").id)
    assert labels(message) == ["1. Whole cents", "2. " + "😀" * 35 + "…"]
    until(lambda: stand_in.count(IDENTIFY))
    stand_in.click(message, "1. Whole cents")
    content = closed(stand_in, message)
    assert (content.endswith("option 1, by you"), "opt" in content.replace("option", "")) == (
        True,
        False,
    )


def test_a_landings_message_comes_to_say_how_it_ended(world, landing, discord):  # Field case 107.
    message = posted(world, discord, landing.question(landing.approved("cart")).id)
    landing.grant()
    until(lambda: closed(discord, message).endswith("landed under a grant"))
