// Polls the server's status, shows it in the header, and dispatches these events on `window`:
// - "serverready", at the first status;
// - "jobchange";
// - "libraryinfochange", once `serverState.libraryInfo` is updated;
// - "librarychange", after that, if the library has changed since the page loaded or is empty.

import { fetchJson } from "./api-client.js";
import { createElement, getElement, setChildren } from "./dom.js";
import { formatCount } from "./format.js";

const IDLE_POLL_INTERVAL_MS = 1000;
const JOB_POLL_INTERVAL_MS = 300;

/** The latest responses of /api/status and /api/info. Each is null until it first arrives. */
export const serverState = { status: null, libraryInfo: null };

let pollTimer = null;
let pendingPoll = Promise.resolve();

export function isJobRunning() {
  return ["running", "stopping"].includes(serverState.status?.job?.state);
}

/** Poll as soon as any poll in progress ends, and return a promise of its completion. */
export function refreshStatus() {
  pendingPoll = pendingPoll.then(pollStatus);
  return pendingPoll;
}

/** Return instructions for the user if the library is empty, and otherwise null. */
export function getEmptyLibraryMessage() {
  const { status, libraryInfo } = serverState;
  if (!libraryInfo || libraryInfo.images + libraryInfo.videos > 0) return null;
  if (status.progress) return "The first files are being indexed.";
  if (status.watched.length) {
    const directories = status.watched.join(" or ");
    return `The library is empty. Add images or videos to ${directories} to index them.`;
  }
  return "The library is empty. Restart the server with a directory to index: resight serve DIRECTORY";
}

async function pollStatus() {
  clearTimeout(pollTimer);
  try {
    await updateServerState();
    renderStatus(serverState.status, serverState.libraryInfo);
  } catch (error) {
    // Without a revision, the next successful poll reloads everything.
    serverState.status &&= { ...serverState.status, revision: null };
    setChildren(getElement("server-status"), error.message);
  }
  pollTimer = setTimeout(
    refreshStatus,
    isJobRunning() ? JOB_POLL_INTERVAL_MS : IDLE_POLL_INTERVAL_MS,
  );
}

async function updateServerState() {
  const previousStatus = serverState.status;
  const status = await fetchJson("/api/status");
  serverState.status = status;
  if (!previousStatus) dispatchEvent(new Event("serverready"));
  if (JSON.stringify(status.job) !== JSON.stringify(previousStatus?.job ?? null)) {
    dispatchEvent(new Event("jobchange"));
  }
  const hasIndexingEnded = previousStatus?.progress && !status.progress;
  if (status.revision === previousStatus?.revision && !hasIndexingEnded) return;
  serverState.libraryInfo = await fetchJson("/api/info");
  dispatchEvent(new Event("libraryinfochange"));
  if (previousStatus || getEmptyLibraryMessage()) dispatchEvent(new Event("librarychange"));
}

function renderStatus({ progress, watch_error: watchError }, { images, videos }) {
  const fileCounts = `${formatCount(images, "image")}, ${formatCount(videos, "video")}`;
  setChildren(
    getElement("server-status"),
    progress ? createIndexingProgress(progress) : fileCounts,
    watchError && `. Directory watching stopped: ${watchError}`,
  );
  const notice = getElement("indexing-notice");
  notice.hidden = !progress;
  if (progress) notice.textContent = describeRemainingWork(progress);
}

function describeRemainingWork({ done, total, unit }) {
  const remaining = `${(total - done).toLocaleString()} of ${total.toLocaleString()} ${unit}`;
  return `Still to index: ${remaining}. A search is repeated when indexing ends.`;
}

function createIndexingProgress(progress) {
  return [
    `Indexing ${progress.done.toLocaleString()} of ${progress.total.toLocaleString()} ${progress.unit} `,
    createElement("progress", {
      value: progress.done,
      max: progress.total || 1,
      ariaLabel: "Indexing",
    }),
  ];
}
