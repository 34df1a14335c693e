// The dialog in which the user chooses one of the library's directories.

import { fetchJson, LatestTaskRunner } from "./api-client.js";
import { createErrorNotice } from "./components.js";
import {
  createButton,
  createDiv,
  createElement,
  createSpan,
  getElement,
  setChildren,
} from "./dom.js";
import { formatCount, getFileName } from "./format.js";

const MAX_LISTED_DIRECTORIES = 500;

const dialog = getElement("directory-picker");
const loadRunner = new LatestTaskRunner();

/** Make `button` open the picker. The choice is written to `input`, which then fires "change". */
export function attachDirectoryPicker(button, input) {
  function choosePath(path) {
    dialog.close();
    input.value = path;
    input.dispatchEvent(new Event("change", { bubbles: true }));
  }

  button.onclick = () => {
    showDirectory("", choosePath);
    dialog.showModal();
  };
}

function showDirectory(path, choosePath) {
  const cancelButton = createButton("Cancel", () => dialog.close());

  async function renderListing(signal) {
    const listing = await fetchJson("/api/directories", { path }, { signal });
    const chooseButton = createButton("Choose this directory", () => choosePath(listing.path), {
      className: "primary",
      disabled: !listing.path,
    });
    setChildren(
      dialog,
      createElement("h2", {}, listing.path ?? "Directories"),
      createDirectoryList(listing, (nextPath) => showDirectory(nextPath, choosePath)),
      createDiv("row", cancelButton, chooseButton),
    );
    dialog.querySelector("button").focus();
  }

  loadRunner.run(renderListing, (error) =>
    setChildren(dialog, createErrorNotice(error.message), cancelButton),
  );
}

function createDirectoryList({ parent, subdirectories }, openDirectory) {
  const buttons = subdirectories.slice(0, MAX_LISTED_DIRECTORIES).map(({ path, files }) => {
    const label = [getFileName(path) || path, createSpan("muted", formatCount(files, "file"))];
    return createButton(label, () => openDirectory(path));
  });
  const omittedCount = subdirectories.length - buttons.length;
  return createDiv(
    "directory-list",
    parent && createButton("↑ Parent directory", () => openDirectory(parent)),
    buttons,
    omittedCount > 0 &&
      createSpan("muted", `${omittedCount.toLocaleString()} more are not listed. Type the path.`),
  );
}
