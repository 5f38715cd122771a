// Who is signed in. Each change of that reloads the page, so nothing of the last identity stays on it.

const NOT_IN_A_TOKEN = /[^\w.-]/;
// The claims that issuers change when they renew a token, or when its user signs in again.
const PASSING = "exp iat nbf jti auth_time nonce at_hash c_hash sid session_id session_state amr acr aal aio rh uti".split(" ");

// Read once: the tab's storage may come to hold another's token while this page is in its history.
const { token, role } = sessionStorage;

export const isSignedIn = Boolean(token);
export const credentials = () => ({ Authorization: `Bearer ${token}`, ...(role && { "X-Role": role }) });

export function signIn(pasted) {
  // Mail and chat programs add quotes, line breaks and invisible characters.
  const given = pasted.replace(/[\s\p{Cf}]/gu, "").replace(/^["'`“‘<]*(Bearer)?|["'`”’>,;]+$/gi, "");
  const stray = given.search(NOT_IN_A_TOKEN);
  if (stray >= 0) return signOut(`The token has a stray character at position ${stray + 1}. Copy it again.`);
  if (given.split(".").length !== 3) return signOut("That is not a whole token, which has three parts joined by dots. Copy it again.");
  return restart({ token: given });
}

export const chooseRole = (chosen) => restart({ token, role: chosen });
export const signOut = (reason = "") => restart({ reason });

/** Why the last identity was signed out. It is told once. */
export function takeReason() {
  const { reason } = sessionStorage;
  sessionStorage.removeItem("reason");
  return reason;
}

function restart(state) {
  for (const key of ["token", "role", "reason"]) sessionStorage.removeItem(key);
  Object.assign(sessionStorage, state);
  document.body.hidden = true;
  location.reload();
}

/** What stays the same when a token is renewed. The server has accepted this one. */
export function bearer() {
  const bytes = Uint8Array.from(atob(token.split(".")[1].replaceAll("-", "+").replaceAll("_", "/")), (c) => c.charCodeAt(0));
  const claims = JSON.parse(new TextDecoder().decode(bytes));
  return Object.entries(claims).filter(([name]) => !PASSING.includes(name)).sort();
}
