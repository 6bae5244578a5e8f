"""A page follows the bus, holds still while it is read, and says when it cannot follow."""

import os
import signal

import pytest
from playwright.sync_api import expect

from tests.support.packages import need
from tests.support.world import until
from tests.web.browsers import Phone
from tests.web.proxies import Proxy

pytestmark = pytest.mark.web

#: Patches `before` to `after` with the desk's own module, and gives what `look` then finds.
PATCH = """async ([before, after, prepare, look]) => {
    const { patch } = await import("/static/patch.js");
    const made = (innerHTML) => Object.assign(document.createElement("div"), { innerHTML });
    const part = document.querySelector("main").appendChild(made(before));
    const find = (selector) => part.querySelector(selector);
    eval(prepare);
    patch(part, made(after));
    const found = eval(look);
    part.remove();
    return found;
}"""


def test_updates_pass_an_https_proxy_that_buffers(world, browser, serve, port):
    with Proxy(world.home, port) as proxy, Phone(browser) as phone:
        with world.editing("config.json") as system:
            system["web.origin"] = proxy.origin.replace("desk", "Desk") + "/"
        phone.enrol(serve())
        (cookie,) = (each for each in phone.context.cookies() if "login" in each["name"])
        assert (cookie["name"][:7], cookie["secure"]) == ("__Host-", True)
        phone.visit("/requirements")
        for text in ("A cart.", "A receipt."):
            world.desk.add_requirement(text)
            phone.sees(text)

        (box := phone.page.locator("textarea").first).fill("A gift card.")
        serve.stop()
        phone.sees("The desk does not answer, so this page may be out of date.")
        box.evaluate("box => box.form.requestSubmit()")
        phone.sees("The desk does not answer. Try again in a moment.")
        assert "Bad Gateway" not in phone.page.content()
        world.desk.add_requirement("A refund.")
        serve()
        phone.sees("A refund.")
        expect(phone.page.locator("#away")).to_be_hidden()
        box.evaluate("box => box.form.requestSubmit()")
        until(lambda: world.desk.read_requirements().requirements[3:])


def test_a_banner_names_a_hung_daemon_and_a_device_that_is_offline(world, phone):
    banner = phone.page.locator("#away")
    os.kill(world.daemon.pid, signal.SIGSTOP)
    try:
        expect(banner).to_contain_text("The daemon does not answer")
    finally:
        os.kill(world.daemon.pid, signal.SIGCONT)
    expect(banner).to_be_hidden()
    phone.context.set_offline(True)
    expect(banner).to_contain_text("This device is offline")
    world.desk.add_requirement("A cart.")
    phone.context.set_offline(False)
    phone.sees("REQ-1")
    expect(banner).to_be_hidden()


def test_a_list_that_grows_above_keeps_the_readers_place_selection_and_focus(world, phone):
    for n in range(30):
        world.desk.add_requirement(f"Wish {n}.")
    phone.visit("/requirements")
    # As in a browser that does not keep its place by itself.
    phone.page.evaluate("document.documentElement.style.overflowAnchor = 'none'")
    row = phone.page.get_by_role("link", name="Wish 12.")
    row.evaluate("""row => {
        row.focus();
        row.scrollIntoView({block: "center"});
        getSelection().selectAllChildren(row);
    }""")
    state = "row => [row.getBoundingClientRect().top, row.matches(':focus')]"
    top, _ = row.evaluate(state)
    world.desk.add_requirement("The newest.")
    phone.sees("The newest.")
    assert row.evaluate(state) == [pytest.approx(top, abs=1), True]
    assert "Wish 12." in phone.page.evaluate("String(getSelection())")


def test_a_patch_keeps_folds_and_ticks_with_what_they_belong_to(browser, serve):
    def fold(name, more=""):
        return f"<details {more}><summary>{name}</summary>Of {name}</details>"

    def tick(name):
        return f"<label><input type=checkbox name=ids[] value={name}>Note</label>"

    def reply(to):
        return f"<form data-sign=Send><input type=hidden name=to value={to}><textarea name=body>"

    def rows(*names):
        return "\n".join(f"<li><a href=/{name}>{name}</a></li>" for name in names)

    opened = "[...part.querySelectorAll('[open] summary')].map((each) => each.textContent)"
    ticked = "[...part.querySelectorAll(':checked')].map((each) => each.value)"
    cases = [
        (
            fold("a") + fold("b", "open"),
            fold("new") + fold("a") + fold("b", "open"),
            "for (const each of part.children) each.open = !each.open",
            opened,
            ["a"],
        ),
        (tick("a") + tick("b"), tick("c") + tick("a"), "find('input').click()", ticked, ["a"]),
        (reply("pm"), reply("cto"), "find('textarea').value = 'Yes'", "find('input').value", "pm"),
        (reply("pm"), reply("cto"), "", "find('input').value", "cto"),
        (
            rows(*"abcd"),
            rows(*"dxab"),
            "find('[href$=b]').focus()",
            "[part.textContent, document.activeElement.textContent]",
            ["d\nx\na\nb", "b"],
        ),
        (
            "<p>One two</p>",
            "<p>One two three</p>",
            "const text = find('p').firstChild; getSelection().setBaseAndExtent(text, 0, text, 3)",
            "[part.textContent, String(getSelection())]",
            ["One two three", "One"],
        ),
    ]
    with Phone(browser, bypass_csp=True) as phone:
        phone.page.goto(serve())
        for *steps, expected in cases:
            assert phone.page.evaluate(PATCH, steps) == expected, steps


def test_a_transcript_holds_still_while_it_is_read_and_then_catches_up(world, phone):
    need("tmux")
    script = "seq -f 'Early %g' 400; until [ -e go ]; do sleep 0.1; done; seq -f 'Late %g' 200"
    command = ["sh", "-c", f"{script}; exec sleep 600"]
    world.set_variables({"command": command, "workspace": "shared"})
    world.busctl("up", "pm", "--unconfined")
    until(lambda: "Early 400" in world.busctl("logs", "pm").stdout)
    phone.visit("/team/acme/pm")
    phone.sees("Early 400")
    terminal = phone.page.locator(".terminal")
    state = "box => [box.scrollTop, box.textContent]"
    terminal.evaluate("box => box.scrollBy(0, -1000)")
    before = terminal.evaluate(state)
    (world.project / "go").touch()
    until(lambda: "Late 200" in world.busctl("logs", "pm").stdout)
    world.desk.pause("pm", True)
    phone.sees("Resume")
    assert terminal.evaluate(state) == before
    terminal.evaluate("box => box.scrollBy(0, 100000)")
    phone.sees("Late 200")
    world.busctl("down")
