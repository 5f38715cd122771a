// The signed-in identity. Changing it reloads the page, so that none of the previous user's data stays.

const INVALID_TOKEN_CHAR = /[^\w.-]/;
// The claims that issuers change when they renew a token, or when its user signs in again.
const VOLATILE_CLAIMS = "exp iat nbf jti auth_time nonce at_hash c_hash sid session_id session_state amr acr aal aio rh uti".split(" ");

// These are read once, because another user may sign in while this page is in the tab's history.
const { token, role } = sessionStorage;

export const isSignedIn = Boolean(token);
export const credentials = () => ({ Authorization: `Bearer ${token}`, ...(role && { "X-Role": role }) });

export function signIn(pasted) {
  // Mail and chat programs add quotes, line breaks and invisible characters.
  const given = pasted.replace(/[\s\p{Cf}]/gu, "").replace(/^["'`“‘<]*(Bearer)?|["'`”’>,;]+$/gi, "");
  const stray = given.search(INVALID_TOKEN_CHAR);
  if (stray >= 0) return signOut(`The token has a stray character at position ${stray + 1}. Copy it again.`);
  if (given.split(".").length !== 3) return signOut("That is not a whole token, which has three parts joined by dots. Copy it again.");
  return restart({ token: given });
}

export const chooseRole = (chosen) => restart({ token, role: chosen });
export const signOut = (reason = "") => restart({ reason });

/** Returns why the user was signed out, and clears it so that it is shown once. */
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

/** Returns the claims that survive a renewal. The server has already verified the token. */
export function stableClaims() {
  const bytes = Uint8Array.from(atob(token.split(".")[1].replaceAll("-", "+").replaceAll("_", "/")), (c) => c.charCodeAt(0));
  const claims = JSON.parse(new TextDecoder().decode(bytes));
  return Object.entries(claims).filter(([name]) => !VOLATILE_CLAIMS.includes(name)).sort();
}
