// Keeps what is typed into any signed form until it is sent, in this browser's storage.
//
// A draft holds the fields that differ from the page's own values. It belongs to one form of one
// page, with its recipient, so it is never put into a form that would send it elsewhere. Text whose
// form has gone is shown by itself.

import { confirmed, make, say } from "./notices.js";
import * as storage from "./storage.js";

const PREFIX = "draft ";
// These words of a query say which thing a page is about. The others only page through it.
const SUBJECT = ["business", "ref", "id"];
// These hidden fields follow the newest state of that thing.
const VERSIONS = ["candidate", "round", "inReplyTo", "plainUpTo", "threadUpTo"];

const isTick = (field) => field.type === "checkbox" || field.type === "radio";
const isText = (field) => field.type === "textarea" || field.type === "text";
const isSelect = (field) => field.localName === "select";
const idOf = (field) => (isTick(field) ? `${field.name}=${field.value}` : field.name);
const valueOf = (field) => (isTick(field) ? field.checked : field.value);
const forms = () => [...document.querySelectorAll("form[data-sign]")];

export const fieldsOf = (form) => [...form.querySelectorAll("textarea[name], select[name], input[name]:not([type=hidden])")];

function defaultOf(field) {
  if (isSelect(field)) return (field.querySelector("option[selected]") ?? field.options[0])?.value ?? "";
  return isTick(field) ? field.defaultChecked : field.defaultValue.replaceAll(/\r\n?/g, "\n");
}

function place() {
  const query = new URLSearchParams(location.search);
  const about = new URLSearchParams(SUBJECT.filter((name) => query.get(name)).map((name) => [name, query.get(name)]));
  return location.pathname + (String(about) && `?${about}`);
}

export function keyOf(form) {
  const hidden = [...form.querySelectorAll("input[type=hidden]")];
  const address = hidden.filter(({ name }) => !VERSIONS.includes(name) && !name.endsWith("[]"));
  return JSON.stringify([place(), form.dataset.sign, ...address.map(({ name, value }) => `${name}=${value}`).sort()]);
}

export const hasText = (form) => fieldsOf(form).some((field) => isText(field) && field.value !== defaultOf(field));

export const read = (key) => storage.read(PREFIX + key)?.fields ?? {};

function write(key, draft) {
  storage.write(PREFIX + key, Object.keys(draft.fields).length ? draft : null);
}

export function save(form) {
  const fields = {};
  for (const field of fieldsOf(form)) {
    const [value, base] = [valueOf(field), defaultOf(field)];
    const isLost = isSelect(field) && field.selectedIndex < 0;
    const kind = isText(field) ? "text" : isSelect(field) ? "select" : "other";
    if (isLost) fields[idOf(field)] = { value: null, kind };
    else if (value !== base) fields[idOf(field)] = { value, kind, base };
  }
  write(keyOf(form), { place: place(), title: document.title.replace(/ · [^·]*$/, ""), fields });
}

// Takes out what has been sent. A recipient stays chosen, and so does what was typed meanwhile.
export function takeOut(key, sent) {
  const draft = storage.read(PREFIX + key);
  const boxes = forms().filter((form) => keyOf(form) === key).flatMap(fieldsOf);
  for (const [id, was] of Object.entries(sent)) {
    const now = draft?.fields[id];
    if (!now || was.kind === "select") continue;
    const isEdit = was.kind === "text" && was.base;
    if (isEdit) {
      now.base = was.value;
      for (const field of boxes) if (field.name === id) field.defaultValue = was.value;
    }
    if (now.value === was.value) delete draft.fields[id];
    else if (was.kind === "text" && !isEdit && now.value.startsWith(was.value)) now.value = now.value.slice(was.value.length).trimStart();
  }
  if (draft) write(key, draft);
  restore();
}

const textOf = (draft) =>
  Object.values(draft.fields).filter(({ kind, value }) => kind === "text" && value.trim()).map(({ value }) => value).join("\n\n");

export const unsent = () => storage.entries(PREFIX).filter(([, draft]) => textOf(draft));

export function discardAll() {
  for (const [key] of storage.entries(PREFIX)) storage.write(key, null);
}

// Makes the page agree with the drafts.
export function restore() {
  for (const form of forms()) {
    const draft = read(keyOf(form));
    for (const field of fieldsOf(form)) {
      const kept = draft[idOf(field)];
      const value = kept ? kept.value : defaultOf(field);
      if (valueOf(field) === value) continue;
      field[isTick(field) ? "checked" : "value"] = value;
      // A recipient that is no longer on offer is never replaced by another.
      if (isSelect(field) && field.selectedIndex < 0) field.required = true;
      if (kept?.kind !== "text") continue;
      for (let fold = field; (fold = fold.parentElement.closest("details")); ) fold.open = true;
      if (kept.base !== defaultOf(field)) say("The text has changed since you began this draft. Sending the draft replaces it.", "bad");
    }
  }
  showFormless();
}

let shown = [];

// The first page also leads to those of every other page.
function showFormless() {
  if (!("live" in document.body.dataset)) return;
  const boxes = new Set(forms().flatMap((form) => fieldsOf(form).map(({ name }) => PREFIX + keyOf(form) + name)));
  const isShown = (key, { fields }) => Object.keys(fields).every((name) => fields[name].kind !== "text" || boxes.has(key + name));
  const isSending = (key) => storage.read(`write ${key.slice(PREFIX.length)}`);
  const found = unsent().filter(
    ([key, draft]) => !isShown(key, draft) && (draft.place === place() ? !isSending(key) : place() === "/"),
  );
  if (JSON.stringify(found) === JSON.stringify(shown)) return;
  const isNew = ([key, draft]) => draft.place === place() && shown.every(([old]) => old !== key);
  if (scrollY > 0 && found.some(isNew)) say("What you typed was not sent. It is kept at the top of this page.", "bad");
  shown = found;
  for (const old of document.querySelectorAll(".unsent")) old.remove();
  document.getElementById("away").after(...found.map(([key, draft]) => card(key, draft)));
}

function card(key, draft) {
  async function discard() {
    if (!(await confirmed("What you typed will be gone.", "Discard it"))) return;
    storage.write(key, null);
    restore();
  }
  const isHere = draft.place === place();
  const where = isHere ? "this page no longer asks for it." : make("a", { href: draft.place }, draft.title);
  const head = make("div", {}, make("small", {}, make("b", {}, "Not sent: "), where), make("button", { onclick: discard }, "Discard"));
  return make("aside", { className: `card unsent${isHere ? "" : " elsewhere"}` }, head, make("blockquote", {}, textOf(draft)));
}

export function start() {
  const typing = document.activeElement?.form;
  if (typing?.dataset.sign && hasText(typing)) save(typing);
  document.addEventListener("input", ({ target }) => target.form?.dataset.sign && save(target.form));
  // Another tab may have typed or sent. On going back, a browser fills in what it has kept itself.
  addEventListener("storage", restore);
  addEventListener("pageshow", restore);
  addEventListener("beforeunload", (event) => storage.isAtRisk(PREFIX) && unsent().length && event.preventDefault());
  restore();
}
