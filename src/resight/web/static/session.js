// Holds the session key that the API requires in addition to the session cookie.
// Unlike a cookie, localStorage is not shared with other ports of the same host.

const STORAGE_KEY = "resight-session";

// The login redirect passes the key in the query string. Remove it from the address bar.
const loginSessionKey = new URLSearchParams(location.search).get("session");
if (loginSessionKey) {
  localStorage.setItem(STORAGE_KEY, loginSessionKey);
  history.replaceState(history.state, "", location.pathname + location.hash);
}

/** Return the key of the most recent login in any tab, or null if there has been none. */
export function getSessionKey() {
  return localStorage.getItem(STORAGE_KEY);
}
