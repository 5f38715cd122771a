// Calling the API, and saying in plain words why a call failed.

import { credentials, signOut } from "./identity.js";

const pending = new Map(); // For each kind of request that a newer one replaces, how to abandon it.

/** A double would round a bigint or a long decimal, in a row or in a definition that is saved again. */
export function parseExactly(text) {
  const digits = (number) => number.replace(/e.*|\D/gi, "").replace(/^0+|0+$/g, "");
  const isRounded = (value, source) => typeof value === "number" && source && digits(source) !== digits(String(value));
  return JSON.parse(text, (_, value, context) => (isRounded(value, context?.source) ? JSON.rawJSON(context.source) : value));
}

/** A signal for new requests of this kind. The earlier ones end with an AbortError. */
export function replacing(kind) {
  pending.get(kind)?.abort();
  pending.set(kind, new AbortController());
  return pending.get(kind).signal;
}

export const retrieverPath = (name) => `retrievers/${encodeURIComponent(name)}`;

export async function api(path, { body, method = body ? "POST" : "GET", signal } = {}) {
  const headers = { ...credentials(), "Content-Type": "application/json" };
  let response, text;
  try {
    response = await fetch(`api/v1/${path}`, { method, headers, body: body && JSON.stringify(body), signal });
    text = await response.text();
  } catch (error) {
    if (signal?.aborted) throw error;
    throw failure("The server cannot be reached. Check your connection, and that pgcontext-rerank serve is running.");
  }
  signal?.throwIfAborted();
  if (response.status === 204) return null;
  const answer = asObject(text);
  if (!answer || !(response.ok || (typeof answer.message === "string" && "hint" in answer))) {
    throw failure(`A proxy or another server answered in place of the API, with status ${response.status}. `
      + "Check that pgcontext-rerank serve is running behind it, or reload to sign in there again.");
  }
  if (response.ok) return answer;
  const message = `${answer.message[0].toUpperCase()}${answer.message.slice(1)}. ${answer.hint ?? ""}`.trim();
  if (response.status === 401) signOut(message);
  throw failure(message, { status: response.status, cause: answer.message, isPassing: response.status > 500 });
}

const failure = (message, facts = { isPassing: true }) => Object.assign(new Error(message), facts);

function asObject(text) {
  try {
    const value = parseExactly(text);
    return typeof value === "object" ? value : null;
  } catch {
    return null;
  }
}
