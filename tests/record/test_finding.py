"""Words are found in their other forms and in any script, and pages are full. Field case 110."""

import pytest

from mosaic_broker.views import sentences, timelines
from mosaic_schema.timeline import ReadLog
from tests.support.world import World

TEXTS = {
    "plural": "Two discounts apply.",
    "verb": "It is rounding the generated totals.",
    "near": "A general disc for the café.",
    "japanese": "カートの割引を計算する。Stripeの設定",
    "chinese": "购物车的折扣不对",
    "korean": "할인을 적용합니다",
    "thai": "คำนวณส่วนลดในตะกร้า",
    "apart": "割り算と引き算",
}


@pytest.fixture(scope="module")
def written():
    with World(forked=True) as world:
        world.start_daemon()
        yield world, {world.desk.send("pm", text).id: name for name, text in TEXTS.items()}


@pytest.mark.parametrize(
    ("words", "wanted"),
    [
        *(
            (words, ["plural"])
            for words in ("discount", "Discounted", '"two discount"', "discount*")
        ),
        *((words, ["verb"]) for words in ("round total", "generat*", "roundi*")),
        *((words, ["near"]) for words in ("cafe", "CAFÉ", "cafe*")),
        *(
            (words, ["japanese"])
            for words in ("割引", "カート 計算", "ｶｰﾄ", "stripe", "Stripeの設定", "割引*")
        ),
        *((words, ["chinese"]) for words in ("折扣", "购物车", "扣")),
        ("할인", ["korean"]),
        ("ส่วนลด", ["thai"]),
        ("gener*", ["near", "verb"]),
        *((words, []) for words in ("引割", "discountx*", "*", "AND", '"', "\uff02 (")),
    ],
)
def test_a_word_is_found(written, words, wanted):
    world, names = written
    assert [names[hit.id] for hit in world.desk.search(words).hits] == wanted


def test_hits_are_paged_and_say_when_there_are_more(world, pm):
    ids = [world.desk.send("pm", f"{'Filler. ' * 50}Discount {n}").id for n in range(45)][::-1]
    pages = [world.desk.search("discounts", 15, skip) for skip in (0, 15, 30)]
    assert [hit.id for page in pages for hit in page.hits] == ids
    assert [page.more for page in pages] == [True, True, False]
    assert "Discount 44" in pages[0].hits[0].excerpt
    assert "--skip 40" in world.busctl("search", "discount", "--skip", 20).stdout
    assert "Older mail" in pm.must("mosaic search discount")


def test_pages_of_the_timeline_are_full_and_join_up_across_both_stores(world, coder):
    for n in range(12):
        coder.send("pm", f"Note {n}")
        coder.propose_policy_change(f"Rule {n}", "It is slow.", "Ease it.", "info", [])
    for _ in range(6):
        coder.reserve([f"src/{n}.py" for n in range(50)])
        coder.unreserve()
    pages = [timelines.latest(world.desk, 5, ReadLog())]
    coder.send("pm", "After the first page.")
    while pages[-1].older:
        pages.append(timelines.latest(world.desk, 5, ReadLog(**pages[-1].older)))
    assert {len(page.lines) for page in pages[:-1]} == {5}
    whole = [line.sentence for line in sentences.folded(world.desk.events(ReadLog()))]
    assert [line.sentence for page in pages[::-1] for line in page.lines] == whole[:-1]
