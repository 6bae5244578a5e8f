// Keeps the page up to date, and says when it cannot.
//
// Each `[id][data-live]` is patched from a fresh copy of the page. Two kinds of part are not: one with
// `data-pin` whose subject has been replaced, and one with `data-growing` while it is being read.

import { Failure, decoded, pause, request, silence } from "./calls.js";
import * as drafts from "./drafts.js";
import { make, warn } from "./notices.js";
import { patch } from "./patch.js";
import { settle } from "./writes.js";

// The desk answers within 15 seconds, even about a daemon that hangs.
const ANSWER_SECONDS = 20;
const LEAVING_SECONDS = 10;
const parts = () => document.querySelectorAll("[id][data-live]");
// Each part as the desk last sent it. Scripts and the reader change the page's own.
const served = new Map([...parts()].map((part) => [part.id, part.outerHTML]));

function isBeingRead(part) {
  const selection = getSelection();
  if (!selection.isCollapsed && selection.containsNode(part, true)) return true;
  return [...part.querySelectorAll("*")].some((box) => {
    const hidden = box.scrollHeight - box.clientHeight;
    const { overflowY, flexDirection } = getComputedStyle(box);
    const fromEnd = flexDirection === "column-reverse" ? -box.scrollTop : hidden - box.scrollTop;
    return ["auto", "scroll"].includes(overflowY) && hidden > 0 && fromEnd > 8;
  });
}

function markReplaced(part) {
  if (part.querySelector(".replaced")) return;
  const link = make("a", { href: part.dataset.latest }, "See what is there now");
  part.prepend(make("p", { className: "warning replaced", role: "alert" }, "This was replaced while you read it. ", link));
  for (const button of part.querySelectorAll("form[data-sign] button")) button.disabled = true;
}

// Not every browser keeps its place when something above it grows.
function keepingPlace(change) {
  const main = document.querySelector("main").getBoundingClientRect();
  const middle = document.elementFromPoint(main.left + main.width / 2, innerHeight / 3);
  const top = middle?.getBoundingClientRect().top;
  const scrolled = scrollY > 0;
  change();
  const moved = scrolled && middle?.isConnected ? middle.getBoundingClientRect().top - top : 0;
  if (Math.abs(moved) >= 1) scrollBy({ top: moved, behavior: "instant" });
}

function apply(page) {
  const focused = document.activeElement;
  for (const part of parts()) {
    const fresh = page.getElementById(part.id);
    if ("pin" in part.dataset && (fresh?.dataset.pin !== part.dataset.pin || part.querySelector(".replaced"))) {
      markReplaced(part);
    } else if (fresh && fresh.outerHTML !== served.get(part.id)) {
      if ("growing" in part.dataset && isBeingRead(part)) continue;
      const html = fresh.outerHTML;
      served.set(part.id, patch(part, fresh) ? html : null);
    }
  }
  document.title = page.title;
  if (document.activeElement !== focused && focused.isConnected) focused.focus({ preventScroll: true });
  drafts.restore();
  document.dispatchEvent(new Event("desk:updated"));
}

async function load() {
  const [reply, text] = await request(location.href, {}, 120);
  if (reply.redirected) throw new Failure("You are logged out.", 401);
  const page = new DOMParser().parseFromString(text, "text/html");
  if (!reply.ok || !("live" in page.body.dataset)) {
    const cause = page.querySelector("[data-words]")?.textContent.split(/\.( |$)/)[0];
    throw new Failure(`${cause}, so this page may be out of date.`, cause ? reply.status : 0);
  }
  keepingPlace(() => apply(page));
}

// A browser that is leaving may cut requests off, and a reload would call its next page off.
let leftAt = -Infinity;
addEventListener("beforeunload", () => (leftAt = performance.now()));

function report(failure) {
  if (!(failure instanceof Failure)) return reportError(failure);
  if (performance.now() - leftAt < LEAVING_SECONDS * 1000) return;
  if (failure.status === 401) return location.reload();
  warn(failure.status ? failure.message.replaceAll("`", "") : `${silence()}, so this page may be out of date.`);
}

let running = Promise.resolve();
let queued = null;

// One at a time, and each after it was asked for. Gives whether it has worked.
export function refresh() {
  if (!("live" in document.body.dataset)) return Promise.resolve(true);
  queued ??= running = running.then(async () => {
    queued = null;
    try {
      await load();
      return true;
    } catch (failure) {
      report(failure);
      return false;
    }
  });
  return queued;
}

let asking = new AbortController();

// A hidden tab asks nothing, because a browser has only six connections for all of them.
async function follow() {
  let seen = "";
  for (;;) {
    if (document.hidden) await new Promise((resolve) => document.addEventListener("visibilitychange", resolve, { once: true }));
    const cancel = (asking = new AbortController());
    try {
      const { edition } = decoded(await request("/events", { headers: { "x-edition": seen } }, ANSWER_SECONDS, cancel));
      await settle();
      seen = edition === seen || (await refresh()) ? edition : "";
      if (seen) warn("");
      await pause(seen ? 0.3 : 3);
    } catch (failure) {
      seen = "";
      if (cancel.signal.reason === "again") continue;
      report(failure);
      await pause(1);
    }
  }
}

export function start() {
  follow();
  // A phone that wakes, or changes its network, has lost the request that it was waiting on.
  for (const name of ["visibilitychange", "online", "offline"]) addEventListener(name, () => asking.abort("again"));
  // What a run prints is not on the record, so no change tells of it.
  setInterval(() => !document.hidden && document.querySelector("[data-growing]") && refresh(), 2000);
}

// For a page that could not be shown. A reload while the desk is away would end on the browser's own.
export async function reloadOnceBack() {
  for (;;) {
    await pause(1);
    const [reply] = await request(location.href).catch(() => []);
    if (reply && reply.status < 502) return location.reload();
  }
}
