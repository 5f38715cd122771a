// The signed-in role's permissions, and its drafts and judgments in localStorage.

import { api } from "./api.js";
import { stableClaims } from "./identity.js";

export const caller = { role: null, may: [], own_searches: [] };

export const refreshCaller = async (signal) => Object.assign(caller, await api("caller", { signal }));
export const may = (action) => caller.may.includes(action);

/** Returns a localStorage entry that outlives the tab and the token, and is hidden from other identities. */
export function storedValue(...name) {
  const key = JSON.stringify([location.pathname, caller.role, stableClaims(), ...name]);
  return {
    read: () => JSON.parse(localStorage.getItem(key)),
    write: (value) => localStorage.setItem(key, JSON.stringify(value)),
    remove: () => localStorage.removeItem(key),
  };
}
