// What the signed-in role may do, and what the browser keeps for it: drafts and marks.

import { api } from "./api.js";
import { bearer } from "./identity.js";

export const caller = { role: null, may: [], own_searches: [] };

export const refreshCaller = async (signal) => Object.assign(caller, await api("caller", { signal }));
export const may = (action) => caller.may.includes(action);

/** A value that outlives the tab and the token, and that no other identity is shown. */
export function kept(...name) {
  const key = JSON.stringify([location.pathname, caller.role, bearer(), ...name]);
  return {
    read: () => JSON.parse(localStorage.getItem(key)),
    write: (value) => localStorage.setItem(key, JSON.stringify(value)),
    forget: () => localStorage.removeItem(key),
  };
}
