// The URL fragment holds the page and its state, as #page?name=value, so Back and links work.

import { buildUrl } from "./api-client.js";

const DIALOG_HISTORY_STATE = "dialog";

/** Return `{ page, parameters }` for the current URL. */
export function getRoute() {
  const [page, queryString] = location.hash.slice(1).split(/\?(.*)/);
  const defaultPage = location.pathname === "/docs" ? "api" : "search";
  const parameters = Object.fromEntries(new URLSearchParams(queryString));
  return { page: page || defaultPage, parameters };
}

export function buildRouteUrl(page, parameters) {
  return buildUrl(`#${page}`, parameters);
}

/** Go to `page` and dispatch "routechange". With `replace`, no history entry is added. */
export function navigate(page, parameters, { replace = false, state = null } = {}) {
  const url = buildRouteUrl(page, parameters);
  if (replace || url === location.hash) {
    history.replaceState(state, "", url);
  } else {
    history.pushState(state, "", url);
  }
  dispatchEvent(new Event("routechange"));
}

/** Merge `parameters` into the current route. `options` are those of `navigate`. */
export function updateRoute(parameters, options) {
  const route = getRoute();
  navigate(route.page, { ...route.parameters, ...parameters }, options);
}

/** Add the `parameters` that open a dialog, as a history entry that closing the dialog removes. */
export function pushDialogRoute(parameters) {
  updateRoute(parameters, { state: DIALOG_HISTORY_STATE });
}

/** Remove the route parameter that keeps a dialog open. */
export function popDialogRoute(parameterName) {
  if (!(parameterName in getRoute().parameters)) return;
  if (history.state === DIALOG_HISTORY_STATE) {
    history.back();
  } else {
    updateRoute({ [parameterName]: null }, { replace: true });
  }
}
