// Keeps a tap from landing on a button that has taken the place of the one that it was aimed at.

/** How long a button that has moved ignores the pointer, in milliseconds. A person needs less to notice. */
const SETTLES_IN = 700;

/** @type {WeakMap<Element, { at: string, timer?: number }>} */
const spots = new WeakMap();

/** A button that was hidden, or is new in a table that is drawn again, may have taken another's place. */
function noteMoves() {
  for (const element of document.querySelectorAll("button[data-steady]")) {
    const { left, top, width } = element.getBoundingClientRect();
    const at = width ? [left + scrollX, top + scrollY].map(Math.round).join() : "hidden";
    const before = spots.get(element) ?? (element.closest("table") ? { at: "new", timer: undefined } : undefined);
    if (!before) spots.set(element, { at });
    if (!before || before.at === at) continue;
    clearTimeout(before.timer);
    element.setAttribute("aria-disabled", "true");
    spots.set(element, { at, timer: setTimeout(() => element.removeAttribute("aria-disabled"), SETTLES_IN) });
  }
}

/**
 * A key goes to the button that has the focus, wherever that is, so only the pointer is ignored.
 * @type {(text: string, onclick: () => unknown, style?: string) => HTMLElement | SVGElement}
 */
function steadyButton(text, onclick, style = "") {
  /** @param {MouseEvent} event */
  const press = (event) => {
    noteMoves();
    if (!event.detail || !element.hasAttribute("aria-disabled")) onclick();
  };
  const element = make("button", { class: style, type: "button", "data-steady": "", onclick: press }, text);
  return element;
}

new MutationObserver(noteMoves).observe(document.body, { subtree: true, childList: true, attributeFilter: ["hidden", "open", "class"] });
new ResizeObserver(noteMoves).observe(document.body);
