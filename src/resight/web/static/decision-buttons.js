// Ensures that one gesture makes one decision.
//
// A decision redraws the panel, which puts a different button under the pointer. The second
// click of a double click must be ignored whether it arrives before or after that redraw.

// Touch screens do not always count clicks in `event.detail`, so time and distance also apply.
const DOUBLE_CLICK_INTERVAL_MS = 750;
const DOUBLE_CLICK_RADIUS_PX = 8;

let lastDecisionClick = null;

function isRepeatedClick(event) {
  const isFromKeyboard = event.detail === 0;
  if (!lastDecisionClick || isFromKeyboard) return false;
  const elapsedMs = event.timeStamp - lastDecisionClick.timeStamp;
  const distance = Math.hypot(
    event.clientX - lastDecisionClick.clientX,
    event.clientY - lastDecisionClick.clientY,
  );
  return (
    event.detail > 1 || (elapsedMs < DOUBLE_CLICK_INTERVAL_MS && distance < DOUBLE_CLICK_RADIUS_PX)
  );
}

function suppressRepeatedClick(event) {
  if (isRepeatedClick(event)) {
    event.preventDefault();
    event.stopPropagation();
  } else {
    lastDecisionClick = null;
  }
}

/**
 * Make `button` a decision button, and return it. A click on it disables every decision button on
 * the page, so its click handler must cause the panel to be redrawn.
 */
export function guardDecisionButton(button) {
  const handleClick = button.onclick;
  button.classList.add("decision-button");
  button.onclick = (event) => {
    if (button.ariaDisabled === "true") return;
    // Unlike `disabled`, this leaves the keyboard focus where it is.
    for (const decisionButton of document.querySelectorAll(".decision-button")) {
      decisionButton.ariaDisabled = "true";
    }
    lastDecisionClick = event.detail > 0 ? event : null;
    handleClick(event);
  };
  return button;
}

addEventListener("click", suppressRepeatedClick, { capture: true });
