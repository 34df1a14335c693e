"""Device settings for browser tests, and the checks that apply to every screen."""

from pathlib import Path

import pytest

PHONE = {"viewport": {"width": 390, "height": 844}, "has_touch": True, "color_scheme": "dark"}

_AXE_PATH = Path(__file__).parents[1] / "node_modules/axe-core/axe.min.js"
_MIN_TOUCH_TARGET_PIXELS = 44
_LIST_SMALL_TARGETS = """minSize => {
    const root = document.querySelector("dialog[open]") ?? document;
    return [...root.querySelectorAll("a, button, input, select, summary")]
        .filter((element) => element.checkVisibility() && !element.matches("p a"))
        .map((element) => (element.type === "checkbox" ? element.closest("label") : element))
        .filter((element) => Math.min(element.offsetWidth, element.offsetHeight) < minSize)
        .map((element) => element.outerHTML.slice(0, 120));
}"""


def list_accessibility_violations(page):
    """Return the rule and the element of each serious or critical finding of axe-core."""
    if not _AXE_PATH.exists():
        pytest.skip("requires axe-core: run `npm install`")
    if not page.evaluate("'axe' in window"):
        page.evaluate(_AXE_PATH.read_text())
    violations = page.evaluate("axe.run({ resultTypes: ['violations'] }).then((r) => r.violations)")
    return [
        (violation["id"], node["html"][:120])
        for violation in violations
        if violation["impact"] in ("serious", "critical")
        for node in violation["nodes"]
    ]


def list_small_touch_targets(page):
    """Return the HTML of each visible control that is under 44 pixels wide or high."""
    return page.evaluate(_LIST_SMALL_TARGETS, _MIN_TOUCH_TARGET_PIXELS)


def has_horizontal_overflow(page):
    return page.evaluate("document.documentElement.scrollWidth > innerWidth")


def drag_finger(page, start, end):
    """Touch the (x, y) position `start`, move to `end`, and release."""
    devtools = page.context.new_cdp_session(page)
    for step in range(6):
        x, y = (first + (last - first) * step / 5 for first, last in zip(start, end, strict=True))
        event_type = "touchMove" if step else "touchStart"
        devtools.send(
            "Input.dispatchTouchEvent", {"type": event_type, "touchPoints": [{"x": x, "y": y}]}
        )
    devtools.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})
