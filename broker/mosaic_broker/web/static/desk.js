// The desk's script. It sends each form through its ceremony, and starts the rest:
//
//   drafts    keeps what is typed          writes   signs a call, and makes it happen once
//   live      follows the bus              patch    updates a part of the page in place
//   passkeys  WebAuthn                     calls    requests, and the words for their failures
//
// A form says what it is by `data-sign="Method"`, `data-enrol`, `data-login` or `data-logout`. It, or
// its button, may also have `data-confirm` (a question), `data-done` (words) and `data-then` (a page).
// A button's `data-sign` makes another call of the form, and `data-text-as` renames its text for that.

import { Failure, post } from "./calls.js";
import * as drafts from "./drafts.js";
import * as live from "./live.js";
import { confirmed, say, sayOnNextPage, sayWhatWasLeft, setWords } from "./notices.js";
import * as passkeys from "./passkeys.js";
import * as writes from "./writes.js";

// Each gives its words for what it has done, or null if it has done nothing.
const ceremonies = {
  sign: writes.send,
  enrol: async (form) => ((await passkeys.enrol(form.querySelector("input").value)) ? "" : null),
  login: async () => (await passkeys.logIn(), ""),
  async logout() {
    const question = "You have typed something that is not sent. Logging out removes it from this browser.";
    if (drafts.unsent().length && !(await confirmed(question, "Remove it and log out"))) return null;
    await post("/logout", {});
    drafts.discardAll();
    return "";
  },
};

async function submit(form, button, ceremony) {
  const { confirm, done = "Done.", then } = { ...form.dataset, ...button?.dataset };
  const name = button?.textContent.trim().toLowerCase();
  if (confirm && !(await confirmed(confirm, name ? `Yes, ${name}` : "Yes"))) return;
  say("");
  const words = await ceremony(form, button, done);
  if (words === null) return;
  if (!then) return say(words);
  sayOnNextPage(words);
  const [from, to] = [location.href, new URL(then, location).href];
  location.replace(to);
  if (to.includes("#") && to.split("#")[0] === from.split("#")[0]) location.reload();
  await new Promise(() => {}); // The form stays busy until the next page is there.
}

document.addEventListener("submit", async (event) => {
  const form = event.target;
  const kind = Object.keys(ceremonies).find((name) => name in form.dataset);
  if (!kind) return;
  event.preventDefault();
  if (form.hasAttribute("aria-busy")) return;
  form.setAttribute("aria-busy", "true");
  try {
    await submit(form, event.submitter, ceremonies[kind]);
  } catch (failure) {
    if (!(failure instanceof Failure)) reportError(failure);
    say(failure instanceof Failure ? failure.message : "This page hit a defect. Reload it: what you typed is kept.", "bad");
    if (failure.status === 401) sayOnNextPage(failure.message);
  }
  form.removeAttribute("aria-busy");
  live.refresh();
});

for (const element of document.querySelectorAll("[data-words]")) setWords(element, element.textContent);
drafts.start();
sayWhatWasLeft();
if ("live" in document.body.dataset) live.start();
if (document.querySelector("[data-retry]")) live.reloadOnceBack();
if (document.querySelector("[data-enrol]")) {
  addEventListener("hashchange", passkeys.checkLink);
  passkeys.checkLink();
}
