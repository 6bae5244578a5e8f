// What the script says to the person: a notice, the banner, and a question.

import * as storage from "./storage.js";

export function make(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

// Text stays text. Only what stands between backticks is set as a command.
export function setWords(element, words) {
  const parts = words.split("`").map((part, n) => (n % 2 ? make("code", {}, part) : part));
  element.replaceChildren(...(words ? parts : []));
  return element;
}

let timer;

// A bad notice stays until it is tapped, or another takes its place.
export function say(words, tone = "") {
  const notice = setWords(document.getElementById("notice"), words);
  Object.assign(notice, { className: tone, onclick: () => say("") });
  clearTimeout(timer);
  if (words && !tone) timer = setTimeout(() => say(""), 3000 + 40 * words.length);
}

export const sayOnNextPage = (words) => storage.write("notice", words || null);

export function sayWhatWasLeft() {
  const words = storage.read("notice");
  storage.write("notice", null);
  if (words) say(words);
}

export function warn(words) {
  const banner = document.getElementById("away");
  if (banner.textContent !== words) Object.assign(banner, { textContent: words, hidden: !words });
}

export function confirmed(question, yes) {
  const choices = make(
    "form",
    { method: "dialog", className: "choices" },
    make("button", { autofocus: true }, "Cancel"),
    make("button", { value: "yes", className: "danger" }, yes),
  );
  const dialog = make("dialog", { className: "card" }, setWords(make("p"), question), choices);
  document.body.append(dialog);
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.onclose = () => {
      dialog.remove();
      resolve(dialog.returnValue === "yes");
    };
  });
}
