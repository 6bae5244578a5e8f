"""A long thread opens at the mail that was asked for, and clears at once. Field case 109."""

import pytest

from mosaic_broker.mail import messages
from mosaic_broker.supervision import lists
from mosaic_schema.mail import AckUpTo, Instruct, OpenThread


def conversation(bare, length, body="More."):
    ids = [bare.send("pm", "human", "Which cart?", class_="REQUEST").id]
    ids += [bare.send("pm", "human", body, in_reply_to=ids[0]).id for _ in range(length - 1)]
    return ids


def read(bare, id, **cursor):
    return messages.open_thread(bare.tx, bare.human, OpenThread(id, **cursor))


@pytest.mark.parametrize("body", ["More.", "x" * 100_000], ids=["short", "long"])
@pytest.mark.parametrize("opened", [0, 27, 55])
def test_it_opens_at_any_mail_and_pages_both_ways_to_the_whole(bare, opened, body):
    ids = conversation(bare, 56, body)
    first = last = read(bare, ids[opened], limit=20)
    found = first.messages
    assert ids[opened] in [message.id for message in found]
    assert (first.total, first.unread, first.newest.id, first.reply_to.id) == (
        56,
        56,
        ids[-1],
        ids[-1],
    )
    while first.earlier:
        first = read(bare, ids[opened], limit=20, before=found[0].seq)
        found = first.messages + found
    while last.more:
        last = read(bare, ids[opened], limit=20, after=found[-1].seq)
        found = found + last.messages
    assert [message.id for message in found] == ids


def test_a_thread_clears_up_to_the_mail_that_was_shown(bare):
    ids, other = conversation(bare, 5), conversation(bare, 2)
    assert lists.ack_up_to(bare.tx, bare.human, AckUpTo(thread_up_to=ids[3])).count == 4
    assert (read(bare, ids[0]).unread, read(bare, other[0]).unread) == (1, 2)


def test_a_reply_to_the_newest_answers_the_question_before_it(bare):
    ids = conversation(bare, 3)
    reply = messages.instruct(
        bare.tx, bare.human, Instruct("pm", "The new one.", in_reply_to=ids[-1])
    )
    thread = read(bare, ids[0])
    assert (thread.unread, thread.newest.id, thread.reply_to.id) == (0, reply.id, ids[-1])
    own = messages.instruct(bare.tx, bare.human, Instruct("cto", "Hello?"))
    assert read(bare, own.id).reply_to.to_role == "cto"
