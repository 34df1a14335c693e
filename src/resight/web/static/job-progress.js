// The progress of the server's background job, with a button that cancels it.

import { fetchJson } from "./api-client.js";
import { createErrorNotice, createNotice } from "./components.js";
import { createButton, createElement, setChildren } from "./dom.js";
import { refreshStatus } from "./server-status.js";

export const JOB_TITLES = {
  find: "Finding duplicates",
  clean: "Moving spare files",
  undo: "Restoring files",
  cluster: "Finding clusters",
  semantic: "Adding semantic vectors",
};

/** Return `{ showIn(container, job) }`. Its elements are reused, so Cancel keeps the focus. */
export function createJobProgress() {
  const progressBar = createElement("progress", { ariaLabel: "Progress" });
  const progressText = createElement("span");
  const notice = createNotice(progressBar, progressText, " ", createButton("Cancel", cancelJob));

  function cancelJob() {
    fetchJson("/api/job", {}, { method: "DELETE" }).then(refreshStatus, (error) =>
      notice.replaceWith(createErrorNotice(error.message)),
    );
  }

  function showIn(container, { kind, state, progress }) {
    let suffix = "…";
    if (progress?.total) {
      progressBar.max = progress.total;
      progressBar.value = progress.done;
      suffix = `: ${progress.done.toLocaleString()} of ${progress.total.toLocaleString()} ${progress.unit}`;
    } else {
      progressBar.removeAttribute("value");
    }
    progressText.textContent = state === "stopping" ? "Stopping…" : JOB_TITLES[kind] + suffix;
    if (!notice.isConnected) setChildren(container, notice);
  }

  return { showIn };
}
