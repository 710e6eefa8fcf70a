// Builds elements. Strings become text nodes, so stored text is never read as markup.

const DRAWN = ["svg", "g", "rect", "text", "path", "marker", "title"];

/** How many more items one click shows. All at once could freeze the page. */
const MORE = 200;

/** @param {string} id */
const byId = (id) => /** @type {HTMLElement} */ (document.getElementById(id));

/** @param {string} id */
const inputById = (id) => /** @type {HTMLInputElement} */ (byId(id));

/** @type {(child: Child) => (Node | string)[]} */
const nodesOf = (child) => (Array.isArray(child) ? child.flatMap(nodesOf) : child && typeof child !== "number" ? [child] : []);

/**
 * @param {string} tag
 * @param {Record<string, string | number | ((event: any) => unknown)>} attributes
 * @param {Child[]} children
 */
function make(tag, attributes, ...children) {
  const element = DRAWN.includes(tag) ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name.slice(2), value);
    else element.setAttribute(name, String(value));
  }
  for (const node of nodesOf(children)) element.append(node);
  return element;
}

/** The starts of the long texts that the reader has asked to see whole. */
const unclipped = new Set();

/** @type {WeakMap<Element, { unfolded(): number | undefined, unfold(to: number): void }>} */
const folds = new WeakMap();

/**
 * Names each element that matches, so that its like can be found in a later drawing.
 * @param {ParentNode} root
 * @param {string} selector
 */
function byLikeness(root, selector) {
  const [named, counts] = [/** @type {Map<string, HTMLElement>} */ (new Map()), new Map()];
  for (const element of /** @type {NodeListOf<HTMLElement>} */ (root.querySelectorAll(selector))) {
    const words = element.matches("a, button:not(.more)") && element.textContent;
    const name = JSON.stringify([element.closest("tr")?.firstChild?.textContent, element.tagName, element.className, words]);
    counts.set(name, (counts.get(name) ?? 0) + 1);
    named.set(name + counts.get(name), element);
  }
  return named;
}

/**
 * Draws an element's children again. The focus, and what was unfolded, stay.
 * @param {string | Element} target
 * @param {Child[]} children
 */
function fill(target, ...children) {
  const [old, fresh] = [typeof target === "string" ? byId(target) : target, make("div", {}, children)];
  const lists = byLikeness(fresh, ".some");
  for (const [name, list] of byLikeness(old, ".some")) {
    const [to, like] = [folds.get(list)?.unfolded(), lists.get(name)];
    if (to !== undefined && like) folds.get(like)?.unfold(to);
  }
  // What is folded away may differ though all that shows is the same.
  if (old.innerHTML === fresh.innerHTML && !old.querySelector(".more, input, textarea")) return;
  const focusable = "a, button, select, [tabindex]";
  const focused = old.contains(document.activeElement) && [...byLikeness(old, focusable)].find(([, element]) => element === document.activeElement);
  old.replaceChildren(...fresh.childNodes);
  if (focused) byLikeness(old, focusable).get(focused[0])?.focus({ preventScroll: true });
}

/** @type {(...text: Child[]) => Element} */
const quiet = (...text) => make("span", { class: "quiet" }, text);

/** @type {(text: string) => Element} */
const bold = (text) => make("b", {}, text);

/** @type {(text: string, onclick: () => unknown, style?: string) => HTMLElement | SVGElement} */
const button = (text, onclick, style = "") => make("button", { class: style, type: "button", onclick }, text);

/** @type {(text: string, onclick: () => unknown) => HTMLElement | SVGElement} */
const link = (text, onclick) => button(text, onclick, "link");

/** @type {(...cells: Child[]) => Element} */
const row = (...cells) => make("tr", {}, cells.map((cell) => make("td", {}, cell)));

/**
 * A narrow screen has no room for the heads, so there each cell of a labelled table shows its own.
 * @param {string[]} heads
 * @param {Child[][]} rows
 */
function records(heads, rows, isLabelled = false, style = "") {
  /** @type {(cell: Child, at: number) => Element} */
  const cell = (cell, at) => make("td", isLabelled && at ? { "data-label": heads[at] } : {}, cell);
  return make("table", { class: `records ${style}` }, make("tr", {}, heads.map((head) => make("th", {}, head))), rows.map((cells) => make("tr", {}, cells.map(cell))));
}

/** @type {(tone: string, word: string) => Element} */
const badge = (tone, word) => make("span", { class: `badge ${tone}` }, word);

/** @type {(tone: string, head: string, ...rest: Child[]) => Element} */
const notice = (tone, head, ...rest) => make("div", { class: `notice ${tone}` }, bold(head), " ", rest);

/**
 * A long text is cut until it is asked for.
 * @param {string} text
 */
function clipped(text, tag = "code", style = "", most = 400) {
  const start = text.slice(0, most);
  if (unclipped.has(start)) most = Infinity;
  const shown = make(tag, { class: style, tabindex: -1 }, text.slice(0, most));
  const showAll = () => {
    unclipped.add(start);
    shown.replaceChildren(text);
    shown.focus();
  };
  if (text.length > most) shown.append(" ", link(`show all ${text.length} characters`, showAll));
  return shown;
}

/** @type {(text: string, style?: string) => Element} */
const code = (text, style) => clipped(text, "code", style);

/**
 * A few of many, with a button that says how many more there are, and shows some of them.
 * @template T
 * @param {T[]} items
 * @param {number} few
 * @param {(item: T, index: number) => Child} render
 * @param {"first" | "last"} which
 */
function some(items, few, render, tag = "table", which = "last") {
  const body = make(tag, { tabindex: -1 });
  const more = button("", () => reveal(MORE, true), "link more");
  let shown = 0;
  /** @type {(count: number, wasAsked: boolean) => void} */
  const reveal = (count, wasAsked) => {
    const total = Math.min(items.length, shown + count);
    const [start, end] = which === "last" ? [items.length - total, items.length - shown] : [shown, total];
    const nodes = nodesOf(items.slice(start, end).map((item, at) => render(item, start + at)));
    body[which === "last" ? "prepend" : "append"](...nodes);
    shown = total;
    const rest = items.length - shown;
    more.textContent = `show ${rest > MORE ? `${MORE} of ` : ""}the ${rest} ${which === "last" ? "before" : "after"} these`;
    if (!rest) more.remove();
    if (!rest && wasAsked) body.focus({ preventScroll: true });
  };
  const whole = make("div", { class: "some" }, which === "last" ? [more, body] : [body, more]);
  reveal(few, false);
  // Items come at the end, so the place is counted from the start.
  const mirrored = (/** @type {number} */ count) => (which === "last" ? items.length - count : count);
  folds.set(whole, { unfolded: () => (shown > few ? mirrored(shown) : undefined), unfold: (to) => reveal(Math.max(0, mirrored(to) - shown), false) });
  return whole;
}

/** @param {Item} item */
function itemView(item) {
  if (typeof item === "string") return make("div", {}, code(item));
  const notes = item.notes.map((note) => make("div", {}, code(note)));
  return make("div", { class: `said ${item.role}` }, quiet(item.role, item.name && ` · ${item.name}`), item.text && clipped(item.text, "p", "", 2000), notes);
}

const dialog = /** @type {HTMLDialogElement} */ (byId("dialog"));

/** @type {(title: string, ...children: Child[]) => void} */
function showDialog(title, ...children) {
  byId("dialog-title").textContent = title;
  byId("dialog-body").replaceChildren(...nodesOf(children));
  dialog.removeAttribute("closedby");
  dialog.showModal();
}

/** What the part of the URL after `#` says. */
const place = () => new URLSearchParams(location.hash.slice(1));

/** @type {(changes: Record<string, string | number | null>, from?: URLSearchParams) => string} */
function hashWith(changes, from = place()) {
  for (const [name, value] of Object.entries(changes)) {
    if (value === null) from.delete(name);
    else from.set(name, String(value));
  }
  return `#${from}`;
}

/** @type {(place: Record<string, string | number | null>) => string} */
const hashOf = (place) => hashWith(place, new URLSearchParams());
