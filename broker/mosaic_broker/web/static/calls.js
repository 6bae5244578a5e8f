// Requests to the desk. Whatever goes wrong with one becomes a `Failure`, whose message is a sentence.

export class Failure extends Error {
  // `status` is 0 where no reply of the desk's own has come.
  constructor(message, status = 0, details = {}) {
    super(message);
    Object.assign(this, { status, details });
  }

  get leavesDoubt() {
    return !this.status || (this.status >= 500 && this.status !== 503);
  }
}

export const silence = () => (navigator.onLine ? "The desk does not answer" : "This device is offline");

// Gives the reply with its text. `cancel` is an AbortController of the caller's.
export async function request(path, options = {}, seconds = 30, cancel = new AbortController()) {
  const timer = setTimeout(() => cancel.abort(), seconds * 1000);
  try {
    const reply = await fetch(path, { ...options, signal: cancel.signal });
    return [reply, await reply.text()];
  } catch {
    throw new Failure(`${silence()}. Try again in a moment.`);
  } finally {
    clearTimeout(timer);
  }
}

export function decoded([reply, text]) {
  let body;
  try {
    body = JSON.parse(text);
  } catch {
    // A proxy's page of its own.
  }
  if (body && reply.ok) return body;
  if (body?.message) throw new Failure(body.message, reply.status, body);
  if (reply.status === 413) throw new Failure("That is too long for the proxy in front of the desk.", 413);
  throw new Failure(`${silence()}. Try again in a moment.`);
}

export async function post(path, body) {
  const headers = { "content-type": "application/json" };
  return decoded(await request(path, { method: "POST", headers, body: JSON.stringify(body) }));
}

export const pause = (seconds) => new Promise((resolve) => setTimeout(resolve, seconds * 1000));
