// Signs each form with a passkey, and keeps the page up to date.

const AWAY = "The daemon is away, so this page may be out of date.";
const LOST = "The desk does not answer, so this page may be out of date.";
const element = (id) => document.getElementById(id);

function say(words, tone = "") {
  const notice = element("notice");
  Object.assign(notice, { textContent: words, className: tone });
  clearTimeout(say.timer);
  say.timer = setTimeout(() => (notice.textContent = ""), tone ? 12000 : 4000);
}

async function post(path, body) {
  const headers = { "content-type": "application/json" };
  const reply = await fetch(path, { method: "POST", headers, body: JSON.stringify(body) });
  const isJson = reply.headers.get("content-type")?.includes("json");
  if (!reply.ok) throw new Error(isJson ? (await reply.json()).message : await reply.text());
  return reply.json();
}

async function assert(options) {
  const publicKey = PublicKeyCredential.parseRequestOptionsFromJSON(options);
  return (await navigator.credentials.get({ publicKey })).toJSON();
}

const ceremonies = {
  async enrol(_form, fields) {
    const wish = { token: location.hash.slice(1), name: fields.name };
    const publicKey = PublicKeyCredential.parseCreationOptionsFromJSON(await post("/enrol", wish));
    const credential = (await navigator.credentials.create({ publicKey })).toJSON();
    await post("/enrol", { ...wish, credential });
  },
  async login() {
    const { options, challenge } = await post("/login", {});
    await post("/login", { challenge, assertion: await assert(options) });
  },
  logout: () => post("/logout", {}),
  async sign(form, fields) {
    const draft = await post("/draft", { method: form.dataset.sign, fields });
    await post("/signed", { statement: draft.statement, assertion: await assert(draft.options) });
    if (draft.link) showInvitation(draft);
    form.reset();
    say(form.dataset.done);
  },
};

function showInvitation({ link, code }) {
  const box = element("invitation");
  box.firstChild.replaceChildren(new DOMParser().parseFromString(code, "text/html").body.firstChild);
  box.lastChild.textContent = link;
  box.hidden = false;
}

function fieldsOf(form, button) {
  const given = [...new FormData(form, button)].filter(([, value]) => value.trim());
  const listed = ([name, value]) => (name.endsWith("[]") ? [name.slice(0, -2), [value]] : [name, value]);
  return Object.fromEntries(given.map(listed));
}

document.addEventListener("submit", async (event) => {
  const form = event.target;
  const kind = Object.keys(ceremonies).find((name) => name in form.dataset);
  if (!kind) return;
  event.preventDefault();
  if (form.ariaBusy) return;
  form.ariaBusy = "true";
  try {
    await ceremonies[kind](form, fieldsOf(form, event.submitter));
    if (form.dataset.then) return location.replace(form.dataset.then);
  } catch (error) {
    const declined = error.name === "NotAllowedError";
    say(declined ? "No passkey signed, so nothing was done." : error.message, "bad");
  }
  form.ariaBusy = null;
  refresh();
});

// A part that the person is typing in stays, unless its `data-live` has another value now.
function swap(part, fresh) {
  const busy = part.querySelector("[aria-busy], details[open]");
  const typed = [...part.querySelectorAll("textarea")].some((box) => box.value || box.matches(":focus"));
  if (!fresh || part.isEqualNode(fresh)) return;
  if ((busy || typed) && part.dataset.live === fresh.dataset.live) return;
  const stops = (root) => [...root.querySelectorAll("a, button, summary, [tabindex]")];
  const focused = part.contains(document.activeElement) && document.activeElement;
  const scrolled = part.querySelector(".terminal")?.scrollTop;
  part.replaceWith(fresh);
  const same = (stop) => stop.href === focused.href && (stop.href || stop.textContent === focused.textContent);
  if (focused) stops(fresh).find(same)?.focus({ preventScroll: true });
  if (scrolled) fresh.querySelector(".terminal").scrollTop = scrolled;
}

async function refresh() {
  if (!("live" in document.body.dataset)) return;
  refresh.again = refresh.running;
  if (refresh.running) return;
  refresh.running = true;
  try {
    const reply = await fetch(location.href);
    if (reply.redirected) return location.reload();
    const page = new DOMParser().parseFromString(await reply.text(), "text/html");
    for (const part of document.querySelectorAll("[id][data-live]")) swap(part, page.getElementById(part.id));
  } catch {
    warn(LOST);
  } finally {
    refresh.running = false;
    if (refresh.again) refresh();
  }
}

function warn(words) {
  Object.assign(element("away"), { textContent: words, hidden: !words });
}

// A hidden tab holds no stream, because a browser has only six connections for all of them.
function follow() {
  follow.stream?.close();
  if (document.hidden) return;
  const stream = (follow.stream = new EventSource("/events"));
  stream.onmessage = ({ data }) => (data === "away" ? warn(AWAY) : (warn(""), refresh()));
  stream.onerror = () => {
    warn(LOST);
    if (stream.readyState === EventSource.CLOSED) refresh().then(() => setTimeout(follow, 3000));
  };
}

if ("live" in document.body.dataset) {
  document.addEventListener("visibilitychange", follow);
  follow();
  // What a run prints is not on the record, so the stream says nothing of it.
  setInterval(() => !document.hidden && document.querySelector("[data-growing]") && refresh(), 2000);
}
if (document.querySelector("[data-retry]")) setTimeout(() => location.reload(), 2000);
