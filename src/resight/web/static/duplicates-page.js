// The duplicates page: reviews one group at a time, by pointer or keyboard, and saves decisions.

import { fetchJson, LatestTaskRunner } from "./api-client.js";
import {
  createErrorNotice,
  createNotice,
  createProblemList,
  createShortcutButton,
  createThumbnail,
} from "./components.js";
import { guardDecisionButton } from "./decision-buttons.js";
import { createDecisionList } from "./decision-list.js";
import { createDirectorySummary } from "./directory-summary.js";
import { createDiv, createElement, createSpan, getElement, setChildren } from "./dom.js";
import { formatBytes, formatCount, getDistinctLabels } from "./format.js";
import { clamp } from "./geometry.js";
import { createDecisionButtons, createGroupPanel } from "./group-panel.js";
import { renderJob, startFind } from "./jobs.js";
import { closeViewer, openViewer } from "./match-viewer.js";
import { GROUP_LIST_TITLES, renderSummary } from "./review-summary.js";
import { buildRouteUrl, getRoute, popDialogRoute, updateRoute } from "./router.js";
import { getEmptyLibraryMessage, isJobRunning, serverState } from "./server-status.js";

const GROUPS_PER_PAGE = 10;
const LETTER_SHORTCUTS = new Set("abcjknsuz");
const REPEATABLE_SHORTCUTS = new Set("jk");
const FOCUS_STEPS = { ArrowLeft: -1, ArrowRight: 1 };
const KEYBOARD_HINT =
  "← and → select a file. Click or press Z to zoom, then pan with the arrow keys.";

const content = getElement("review-content");
const loadRunner = new LatestTaskRunner();
let position = { listName: "groups", groupIndex: 0, groupCount: 0 };
let panel = null; // the result of createGroupPanel, with its `groupIndex` and `contentKey`
let summaryKey = null; // identifies the summary by directory, while that is on display
let hasUnappliedDecision = false; // the page has saved a decision since it last loaded the review
let pendingLoad = null;
let pendingSave = null;
let shortcutQueue = Promise.resolve();

/**
 * Show the group with index `at` of `list`. `compare` is the id of the member to compare.
 * Without `list`, show the summary by directory if there is one.
 */
export function showPage({ list: listName, at, compare: comparedId }) {
  if (!comparedId) closeViewer();
  renderJob();
  const groupIndex = Math.max(0, Math.floor(at) || 0);
  pendingLoad = loadRunner.run(
    (signal) => loadReview(listName, groupIndex, comparedId, signal),
    (error) => replaceContent(createErrorNotice(error.message)),
  );
}

export function leavePage() {
  closeViewer();
}

function refreshPage() {
  const { page, parameters } = getRoute();
  if (page === "duplicates") showPage(parameters);
}

async function loadReview(requestedList, groupIndex, comparedId, signal) {
  const offset = groupIndex - (groupIndex % GROUPS_PER_PAGE);
  const list = Object.hasOwn(GROUP_LIST_TITLES, requestedList) ? requestedList : null;
  const review = await fetchJson(
    "/api/review",
    { list, offset, limit: GROUPS_PER_PAGE },
    { signal },
  );
  if (review.outdated_by === "decisions" && hasUnappliedDecision) startFind();
  hasUnappliedDecision = false;
  const listName = requestedList ?? (review.counts.directories ? "directories" : "groups");
  const groupCount = review.counts[listName] ?? 0;
  if (groupIndex > 0 && groupIndex >= groupCount) {
    updateRoute({ at: Math.max(0, groupCount - 1) }, { replace: true });
    return;
  }
  position = { listName, groupIndex, groupCount };
  renderSummary(review, listName);
  const group = review.families[groupIndex - offset];
  if (listName === "skipped") {
    replaceContent(createProblemList(review.skipped));
  } else if (listName === "directories") {
    await renderDirectorySummary(review.found, signal);
  } else if (!Object.hasOwn(GROUP_LIST_TITLES, listName)) {
    const decisions = await fetchJson("/api/decisions", {}, { signal });
    replaceContent(createDecisionList(decisions, undoDecision));
  } else if (!group) {
    const message = review.found ? "No files in this list." : 'Select "Find duplicates" to start.';
    replaceContent(createNotice(getEmptyLibraryMessage() ?? message));
  } else {
    renderGroup(group, review.families, offset);
    if (comparedId) openComparison(group, Number(comparedId));
  }
}

/** Display the summary of the search at the time `found`, unless it is on display already. */
async function renderDirectorySummary(found, signal) {
  if (found === summaryKey) return;
  const overlaps = await fetchJson("/api/review/directories", {}, { signal });
  const keepDirectory = (directory) => saveDecision("keep-directory", { directory });
  replaceContent(createDirectorySummary(overlaps, keepDirectory));
  summaryKey = found;
}

function replaceContent(element) {
  panel = null;
  summaryKey = null;
  setChildren(content, element);
}

/** Display `group`, one of the `pageGroups` that start at index `offset` of the list. */
function renderGroup(group, pageGroups, offset) {
  const contentKey = JSON.stringify([position, pageGroups]);
  if (contentKey === panel?.contentKey) return;
  summaryKey = null;
  const { listName, groupIndex } = position;
  const focusedLabel =
    panel?.groupIndex === groupIndex && panel.cards[getFocusedCardIndex()]?.ariaLabel;
  panel = {
    ...createGroupPanel(listName, group, { saveDecision, undoDecision }),
    groupIndex,
    contentKey,
  };
  const toolbar = createToolbar(group, pageGroups, offset);
  setChildren(content, toolbar, panel.element, createSpan("muted keyboard-hint", KEYBOARD_HINT));
  if (document.activeElement === document.body) {
    const card = panel.cards.find(({ ariaLabel }) => ariaLabel === focusedLabel) ?? panel.cards[1];
    card.focus({ preventScroll: true });
  }
}

/** Force the next load to redraw the panel, which re-enables its decision buttons. */
function invalidatePanel() {
  if (panel) panel.contentKey = null;
  summaryKey = null;
}

function createToolbar(group, pageGroups, offset) {
  const { listName, groupIndex, groupCount } = position;
  const acceptButton = createShortcutButton("a", "Accept", () => acceptGroup(group), {
    className: "primary",
  });
  const links = pageGroups.map((pageGroup, index) => createGroupLink(pageGroup, offset + index));
  return createElement(
    "div",
    { className: "row", id: "review-toolbar" },
    createShortcutButton("k", "Previous", () => stepGroup(-1), { disabled: groupIndex === 0 }),
    createShortcutButton("j", "Next", () => stepGroup(1), {
      disabled: groupIndex + 1 === groupCount,
    }),
    listName === "groups" && guardDecisionButton(acceptButton),
    createSpan("muted", `${(groupIndex + 1).toLocaleString()} of ${groupCount.toLocaleString()}`),
    createDiv("thumbnail-strip", links),
  );
}

function createGroupLink(group, groupIndex) {
  const { listName } = position;
  const href = buildRouteUrl("duplicates", { list: listName, at: groupIndex });
  const caption =
    listName === "groups" ? formatBytes(group.freed) : formatCount(group.members.length, "file");
  return createElement(
    "a",
    { href, ariaCurrent: groupIndex === position.groupIndex ? "true" : null },
    createThumbnail(group.members[0].id),
    createSpan("muted", group.reviewed && "✓ ", caption),
  );
}

function openComparison(group, comparedId) {
  const [firstMember] = group.members;
  const member = group.members.find(({ id }) => id === comparedId);
  if (!member) return;
  const closeAndSave = (route, parameters) => {
    popDialogRoute("compare");
    saveDecision(route, parameters);
  };
  openViewer("compare", `${firstMember.id} ${comparedId}`, async (signal) => {
    const query = await fetchJson(`/api/media/${comparedId}`, {}, { signal });
    const parameters = { media: comparedId, among: firstMember.id, top: 1 };
    const { matches } = await fetchJson("/api/search", parameters, { method: "POST", signal });
    return {
      query,
      match: matches[0],
      labels: getDistinctLabels(member.path, firstMember.path),
      actions: createDecisionButtons(position.listName, group, member, closeAndSave),
    };
  });
}

function stepGroup(step) {
  updateRoute(
    { at: clamp(position.groupIndex + step, 0, position.groupCount - 1) },
    { replace: true },
  );
}

async function sendDecisionRequest(path, parameters, method, handleSuccess) {
  const errorContainer = getElement("save-error");
  setChildren(errorContainer);
  try {
    await fetchJson(path, parameters, { method });
    hasUnappliedDecision = true;
    invalidatePanel();
    handleSuccess();
  } catch (error) {
    setChildren(errorContainer, createErrorNotice(error.message, "The decision was not saved"));
    invalidatePanel();
    refreshPage();
  }
}

function saveDecision(route, parameters, handleSuccess = refreshPage) {
  pendingSave = sendDecisionRequest(`/api/duplicates/${route}`, parameters, "POST", handleSuccess);
}

function undoDecision(decisionId) {
  pendingSave = sendDecisionRequest(`/api/decisions/${decisionId}`, {}, "DELETE", refreshPage);
}

/** Confirm the file to keep, and go to the next group. */
function acceptGroup({ members: [keeper] }) {
  if (keeper.decision) {
    invalidatePanel();
    stepGroup(1);
  } else {
    saveDecision("keep", { first: keeper.id }, () => stepGroup(1));
  }
}

function getFocusedCardIndex() {
  return panel.cards.findIndex((card) => card.contains(document.activeElement));
}

function runShortcut(event) {
  if (!panel || panel.handleZoomKey(event)) return;
  const { cards } = panel;
  const focusedIndex = getFocusedCardIndex();
  const key = event.key.toLowerCase();
  const focusStep = FOCUS_STEPS[event.key];
  if (focusStep) {
    cards.at((focusedIndex + focusStep) % cards.length).focus();
    return;
  }
  // Undo falls back to any card. Other shortcuts apply to the focused card or the toolbar.
  const containers = [
    cards[focusedIndex],
    getElement("review-toolbar"),
    ...(key === "u" ? cards : []),
  ];
  const buttons = containers.map((container) =>
    container?.querySelector(`[aria-keyshortcuts="${key}"]`),
  );
  buttons.find(Boolean)?.click();
}

/** Wait until the panel shows the last decision, including loads that replace a pending one. */
async function waitUntilRendered() {
  await pendingSave;
  let awaitedLoad;
  do {
    awaitedLoad = pendingLoad;
    await awaitedLoad;
  } while (awaitedLoad !== pendingLoad);
}

function handleKeyDown(event) {
  const hasModifier = event.ctrlKey || event.metaKey || event.altKey;
  if (hasModifier || getRoute().page !== "duplicates" || document.querySelector("dialog[open]"))
    return;
  if (event.key.startsWith("Arrow")) {
    runShortcut(event);
  } else if (
    (event.repeat ? REPEATABLE_SHORTCUTS : LETTER_SHORTCUTS).has(event.key.toLowerCase())
  ) {
    // Each key waits for the previous one, so that fast typing acts on the intended group.
    shortcutQueue = shortcutQueue.then(waitUntilRendered).then(() => runShortcut(event));
  }
}

addEventListener("keydown", handleKeyDown);
addEventListener("librarychange", refreshPage);
addEventListener("jobchange", () => {
  renderJob();
  if (serverState.status.job && !isJobRunning()) refreshPage();
});
