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

/** @type {(id: string, ...children: Child[]) => void} */
const fill = (id, ...children) => byId(id).replaceChildren(...nodesOf(children));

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

/** @type {(tone: string, head: string, ...rest: Child[]) => Element} */
const notice = (tone, head, ...rest) => make("div", { class: `notice ${tone}` }, bold(head), " ", rest);

/**
 * A long text is cut until it is asked for.
 * @param {string} text
 */
function clipped(text, tag = "code", style = "", most = 400) {
  const shown = make(tag, { class: style, tabindex: -1 }, text.slice(0, most));
  const showAll = () => {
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
  const more = link("", () => reveal(MORE, true));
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
  const whole = make("div", {}, which === "last" ? [more, body] : [body, more]);
  reveal(few, false);
  return whole;
}

/** @param {Item} item */
function itemView(item) {
  if (typeof item === "string") return make("div", {}, code(item));
  const notes = item.notes.map((note) => make("div", {}, code(note)));
  return make("div", { class: `said ${item.role}` }, quiet(item.role, item.name && ` · ${item.name}`), item.text && clipped(item.text, "p", "", 2000), notes);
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
