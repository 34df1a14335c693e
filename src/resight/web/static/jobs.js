// Starts the background jobs of the duplicates page (find, clean and undo), and shows their results.

import { fetchJson } from "./api-client.js";
import { createErrorNotice, createNotice, createProblemList } from "./components.js";
import { createButton, createDiv, createElement, getElement, setChildren } from "./dom.js";
import { formatBytes, formatCount } from "./format.js";
import { createJobProgress, JOB_TITLES } from "./job-progress.js";
import { isJobRunning, refreshStatus, serverState } from "./server-status.js";

const REVIEW_JOB_KINDS = ["find", "clean", "undo"];

const statusContainer = getElement("job-status");
const jobProgress = createJobProgress();

/** Display the progress or the result of the latest job, and disable the buttons while it runs. */
export function renderJob() {
  const { job, clean_to: outputDirectory } = serverState.status ?? {};
  for (const id of ["find-button", "clean-button", "undo-clean-button"]) {
    getElement(id).disabled = isJobRunning();
  }
  getElement("clean-actions").hidden = !outputDirectory;
  if (isJobRunning()) {
    jobProgress.showIn(statusContainer, job);
  } else {
    setChildren(statusContainer, REVIEW_JOB_KINDS.includes(job?.kind) && createResultNotice(job));
  }
}

export function startFind() {
  sendJobRequest("/api/review");
}

function createResultNotice({ kind, state, error, result }) {
  if (state === "failed") return createErrorNotice(error, JOB_TITLES[kind]);
  if (state === "cancelled")
    return createNotice("Cancelled. The next run resumes from this point.");
  if (!result) return null;
  const summary =
    kind === "clean"
      ? describeMove(result)
      : `Restored ${formatCount(result.restored.length - result.sidecar_count, "file")}.`;
  const problems = result.left.length > 0 && [
    " These files were not moved:",
    createProblemList(result.left),
  ];
  return createDiv("notice", summary, problems);
}

function describeMove({ moves, freed }) {
  const count = `Moved ${formatCount(moves.length, "file")}.`;
  if (!moves.length) return count;
  return `${count} Deleting ${serverState.status.clean_to} will free ${formatBytes(freed)}.`;
}

async function sendJobRequest(path, parameters) {
  try {
    await fetchJson(path, parameters, { method: "POST" });
    await refreshStatus();
  } catch (error) {
    setChildren(statusContainer, createErrorNotice(error.message));
  }
}

function showConfirmDialog(message, confirmLabel, handleConfirm) {
  const dialog = getElement("confirm-dialog");
  const closeAndConfirm = () => {
    dialog.close();
    handleConfirm();
  };
  const buttons = createDiv(
    "row",
    createButton("Cancel", () => dialog.close()),
    createButton(confirmLabel, closeAndConfirm, { className: "primary" }),
  );
  setChildren(dialog, createElement("p", {}, message), buttons);
  dialog.showModal();
}

async function confirmClean() {
  const { spare, freed, reviewed, counts } = await fetchJson("/api/review", { limit: 1 });
  const sentences = [
    `Move ${formatCount(spare, "spare file")} (${formatBytes(freed)}) to ${serverState.status.clean_to}?`,
    `You have reviewed ${reviewed.toLocaleString()} of ${formatCount(counts.groups, "group")}.`,
    "Nothing is deleted, and the move can be undone. Space is freed when you delete that directory.",
  ];
  showConfirmDialog(sentences.join(" "), "Move files", () =>
    sendJobRequest("/api/clean", { count: spare }),
  );
}

function confirmUndo() {
  const message = `Restore the files that were last moved to ${serverState.status.clean_to}?`;
  showConfirmDialog(message, "Restore files", () => sendJobRequest("/api/clean/undo"));
}

getElement("find-button").onclick = startFind;
getElement("clean-button").onclick = confirmClean;
getElement("undo-clean-button").onclick = confirmUndo;
