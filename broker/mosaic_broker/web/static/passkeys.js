// WebAuthn in the browser: enrolling, logging in and signing.
//
// Options and credentials are converted here, field by field. Older browsers lack the standard's JSON
// helpers, and `toJSON` throws on a credential that a password manager's extension has made.

import { Failure, post } from "./calls.js";
import { setWords } from "./notices.js";
import * as storage from "./storage.js";

const REASONS = {
  NotAllowedError: "No passkey signed, so nothing was done. Try again, on a device that has one for this desk.",
  AbortError: "The passkey was interrupted, so nothing was done. Try again.",
  InvalidStateError: "This device has a passkey for this desk already. Log in with it. The link is still good for another device.",
  SecurityError: "Passkeys do not work at this address. It must be `localhost`, or a name with a valid HTTPS certificate.",
  ConstraintError: "This device cannot keep a passkey behind a PIN or a fingerprint. Set up its screen lock, or use another.",
};
const NO_PASSKEYS = "This browser has no passkeys. If it is inside another app, open the page in your usual browser.";

const bytes = (text) => Uint8Array.from(atob(text.replaceAll("-", "+").replaceAll("_", "/")), (c) => c.charCodeAt(0));
const text = (buffer) =>
  btoa(String.fromCharCode(...new Uint8Array(buffer))).replaceAll("+", "-").replaceAll("/", "_").replaceAll("=", "");
const withIds = (list = []) => list.map((each) => ({ ...each, id: bytes(each.id) }));

async function ceremony(kind, publicKey, parts) {
  if (!window.PublicKeyCredential) throw new Failure(isSecureContext ? NO_PASSKEYS : REASONS.SecurityError);
  try {
    const made = await navigator.credentials[kind]({ publicKey: { ...publicKey, challenge: bytes(publicKey.challenge) } });
    const response = Object.fromEntries(parts.map((name) => [name, text(made.response[name])]));
    return { id: text(made.rawId), rawId: text(made.rawId), type: "public-key", response };
  } catch (error) {
    const words = REASONS[error.name] ?? "The passkey failed, so nothing was done. Try again, or use another.";
    throw new Failure(words, 0, error.name === "InvalidStateError" ? { canLogIn: true } : {});
  }
}

export function assertion(options) {
  const publicKey = { ...options, allowCredentials: withIds(options.allowCredentials) };
  return ceremony("get", publicKey, ["clientDataJSON", "authenticatorData", "signature"]);
}

function creation(options) {
  const user = { ...options.user, id: bytes(options.user.id) };
  const publicKey = { ...options, user, excludeCredentials: withIds(options.excludeCredentials) };
  return ceremony("create", publicKey, ["clientDataJSON", "attestationObject"]);
}

// A device may also hold removed keys, and those of other desks on `localhost`. So the one that it
// used last is asked for. After a failure, the next try offers them all.
export async function logIn() {
  const { options, challenge } = await post("/login", {});
  const last = storage.read("passkey");
  storage.write("passkey", null);
  const signed = await assertion({ ...options, allowCredentials: last ? [{ type: "public-key", id: last }] : [] });
  await post("/login", { challenge, assertion: signed });
  storage.write("passkey", signed.id);
}

function offer(words, { enrol = false, login = false }) {
  setWords(document.getElementById("verdict"), words);
  document.getElementById("enrol").hidden = !enrol;
  document.getElementById("login").hidden = !login;
}

// Whether the failure is about the link or the device, so that another try would not help.
function endsEnrolment(failure) {
  if (failure.details?.canLogIn === undefined) return false;
  offer(failure.message, { login: failure.details.canLogIn });
  return true;
}

export async function checkLink() {
  try {
    await post("/enrol", { token: location.hash.slice(1) });
    offer("It will sign your answers, so that nobody else can give them.", { enrol: true });
  } catch (failure) {
    // Enrol checks the link again.
    if (!endsEnrolment(failure)) offer(failure.message, { enrol: true, login: failure.status === 429 });
  }
}

// Gives whether this device is now enrolled and logged in.
export async function enrol(name) {
  const asked = { token: location.hash.slice(1), name };
  try {
    const options = await post("/enrol", asked);
    // A key that was made for this link and never arrived is sent again, so no second one is made.
    const earlier = storage.read("enrolling");
    const credential = earlier?.challenge === options.challenge ? earlier.credential : await creation(options);
    storage.write("enrolling", { challenge: options.challenge, credential });
    storage.write("passkey", credential.id);
    await post("/enrol", { ...asked, credential });
    storage.write("enrolling", null);
    return true;
  } catch (failure) {
    if (failure.status >= 400 && failure.status < 500) storage.write("enrolling", null);
    if (endsEnrolment(failure)) return false;
    throw failure;
  }
}
