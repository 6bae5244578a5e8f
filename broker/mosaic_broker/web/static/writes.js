// Sends a form as a signed call, exactly once.
//
// The daemon makes one call for each nonce. A write's nonce is stored before the write is sent, and
// stays until its outcome is known. Until then every try of that form has the same nonce, and the
// page keeps asking what became of it, also after a reload.

import { Failure, post } from "./calls.js";
import * as drafts from "./drafts.js";
import { say } from "./notices.js";
import { assertion } from "./passkeys.js";
import * as storage from "./storage.js";

const PREFIX = "write ";
// Twice as long as a signature is good for.
const DOUBT_MILLISECONDS = 600_000;
const UNKNOWN = "No reply came, so it is not known whether that was done. It is safe to try again: it happens only once.";
const OVERTAKEN = "Your earlier try did arrive. What you have changed since is not sent yet.";

const sending = new Set();
// An enrolment link is a secret, so it is not stored. By nonce.
const invitations = new Map();
// The last write whose reply was lost. The person may be about to repeat it.
let recovered = null;

function callOf(form, button) {
  const fields = {};
  const box = form.querySelector("textarea")?.name;
  for (const [given, value] of new FormData(form, button)) {
    const name = (given === box && button?.dataset.textAs) || given;
    if (!value.trim()) continue;
    if (name.endsWith("[]")) (fields[name.slice(0, -2)] ??= []).push(value);
    else fields[name] = value;
  }
  return { method: button?.dataset.sign ?? form.dataset.sign, fields };
}

// Each visible field, by the name that it is sent under.
function visibleFields(form, button) {
  const nameOf = (field) => (field.localName === "textarea" && button?.dataset.textAs) || field.name.replace("[]", "");
  return new Map(drafts.fieldsOf(form).map((field) => [nameOf(field), field]));
}

function labelOf(field) {
  const beside = [...(field.labels[0]?.childNodes ?? [])].filter((node) => !node.contains(field));
  return field.getAttribute("aria-label") ?? beside.map((node) => node.textContent).join("").trim();
}

function finish(key, write) {
  drafts.takeOut(key, write.typed);
  storage.write(PREFIX + key, null);
  drafts.restore();
  if (invitations.has(write.nonce)) showInvitation(invitations.get(write.nonce));
}

async function recover(key, write) {
  const { done } = await post("/outcome", { nonce: write.nonce });
  if (done) {
    finish(key, write);
    recovered = write;
  }
  return done;
}

// Gives the words for what was done, or throws a `Failure`.
export async function send(form, button, done) {
  const [key, call] = [drafts.keyOf(form), callOf(form, button)];
  drafts.save(form);
  const write = { call: JSON.stringify(call), typed: drafts.read(key), done };
  sending.add(key);
  try {
    const earlier = storage.read(PREFIX + key);
    const hasArrived = earlier && (await recover(key, earlier));
    const isRepeat = recovered?.call === write.call;
    recovered = null;
    if (isRepeat) return `${done} That was your earlier try, so it was not done again. Tap once more to do it twice.`;
    if (hasArrived) throw new Failure(OVERTAKEN);

    write.nonce = earlier?.nonce ?? crypto.randomUUID();
    const draft = await drafted(visibleFields(form, button), { ...call, nonce: write.nonce });
    const signed = { statement: draft.statement, assertion: await assertion(draft.options) };
    if (draft.link) invitations.set(write.nonce, draft);
    return await deliver(key, { ...write, at: Date.now() }, signed, earlier);
  } finally {
    sending.delete(key);
    drafts.restore();
  }
}

async function drafted(fields, call) {
  const labels = Object.fromEntries([...fields].map(([name, field]) => [name, labelOf(field)]));
  try {
    return await post("/draft", { ...call, labels });
  } catch (failure) {
    fields.get(failure.details.field)?.focus();
    throw failure;
  }
}

async function deliver(key, write, signed, earlier) {
  storage.write(PREFIX + key, write);
  try {
    const { message } = await post("/signed", signed);
    finish(key, write);
    return message ?? write.done;
  } catch (failure) {
    // After a refusal, only an earlier try can have used the nonce.
    const open = failure.leavesDoubt ? write : earlier;
    storage.write(PREFIX + key, open);
    if (open && (await recover(key, open).catch(() => false))) {
      if (open.call === write.call) return write.done;
      throw new Failure(OVERTAKEN);
    }
    throw failure.leavesDoubt ? new Failure(UNKNOWN) : failure;
  }
}

// Asks about each write that has had no reply.
export async function settle() {
  for (const [name, write] of storage.entries(PREFIX)) {
    const key = name.slice(PREFIX.length);
    if (sending.has(key)) continue;
    const { done } = await post("/outcome", { nonce: write.nonce });
    if (sending.has(key) || storage.read(name)?.at !== write.at) continue;
    if (done) {
      finish(key, write);
      recovered = write;
      say(`${write.done} Only the reply was lost.`);
    } else if (Date.now() - write.at > DOUBT_MILLISECONDS) {
      storage.write(name, null);
      say("What you last signed never arrived, so it was not done. What you typed is kept.", "bad");
      drafts.restore();
    }
  }
}

function showInvitation({ link, code }) {
  const box = document.getElementById("invitation");
  box.firstChild.replaceChildren(new DOMParser().parseFromString(code, "text/html").body.firstChild);
  box.lastChild.textContent = link;
  box.hidden = false;
}
