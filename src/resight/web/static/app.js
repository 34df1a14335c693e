// Entry point: shows the page that the URL names.
// Each page module exports `showPage(parameters)`, and optionally `leavePage()`.

import * as apiPage from "./api-page.js";
import * as clustersPage from "./clusters-page.js";
import { getElement } from "./dom.js";
import * as duplicatesPage from "./duplicates-page.js";
import * as libraryPage from "./library-page.js";
import { getRoute } from "./router.js";
import * as searchPage from "./search-page.js";
import { refreshStatus } from "./server-status.js";

const PAGES = {
  search: searchPage,
  library: libraryPage,
  clusters: clustersPage,
  duplicates: duplicatesPage,
  api: apiPage,
};
let activePageName = null;

function renderRoute() {
  const route = getRoute();
  const isKnownPage = Object.hasOwn(PAGES, route.page);
  const pageName = isKnownPage ? route.page : "search";
  if (activePageName && activePageName !== pageName) PAGES[activePageName].leavePage?.();
  activePageName = pageName;
  for (const name of Object.keys(PAGES)) {
    getElement(`${name}-link`).ariaCurrent = name === pageName ? "page" : null;
    getElement(`${name}-page`).hidden = name !== pageName;
  }
  // The navigation link restores the page's last state.
  if (isKnownPage) getElement(`${pageName}-link`).hash = location.hash || pageName;
  document.title = `${getElement(`${pageName}-link`).textContent} – resight`;
  PAGES[pageName].showPage(route.parameters);
}

// The pages need the server's status, but not the library's totals, which take longer to count.
function startRouter() {
  addEventListener("hashchange", renderRoute);
  addEventListener("routechange", renderRoute);
  renderRoute();
}

addEventListener("serverready", startRouter, { once: true });
refreshStatus();
