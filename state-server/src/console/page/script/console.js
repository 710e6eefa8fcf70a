// Goes to the view that the URL names, keeps it up to date, and signs people in and out.

/** How often a view looks for news, and how soon after its last look it may be asked to, in milliseconds. */
const [LOOK_EVERY, LOOK_GAP] = [1000, 100];

/** @type {Promise<Me | undefined>} The view's own requests say what the trouble is. */
const identity = ask("me").catch(() => undefined);

/** @type {Visit | undefined} What is on show. */
let visit;

/** @type {Map<string | undefined, Visit>} By title, the views that have been left. Each comes back as it was. */
const left = new Map();

let wake = () => {};

function lookNow() {
  wake();
}

/**
 * Changes the URL for the view that is on show, as a filter does.
 * @param {string} hash
 */
function stayAt(hash) {
  history.replaceState(null, "", hash);
  if (visit) visit.name = hash;
}

function signIn() {
  const token = /** @type {HTMLInputElement} */ (make("input", { type: "password", placeholder: "Token", "aria-label": "Token", autocomplete: "off", oninput: () => token.setCustomValidity("") }));
  /** @param {Event} event */
  const onsubmit = (event) => {
    event.preventDefault();
    // A document that it was copied from may have put it in quotes. A header takes only ASCII.
    const typed = token.value.replace(/^[\s"'“”‘’]+|[\s"'“”‘’]+$/g, "");
    token.setCustomValidity(/^[ -~]+$/.test(typed) ? "" : "A token has only the letters, digits and signs of ASCII.");
    if (!token.reportValidity()) return;
    sessionStorage.setItem("token", typed);
    location.reload();
  };
  const why = sessionStorage.getItem("token") ? "That token was refused." : "This server needs a token.";
  // Whoever comes to this screen next must read nothing of what the token could.
  visit?.page.leave?.();
  dialog.close();
  ["listing", "viewer", "dialog", "me", "places"].forEach((id) => byId(id).replaceChildren());
  [left, reasons, unsent].forEach((kept) => kept.clear());
  [visit, document.title, window.onhashchange] = [undefined, "Sign in", null];
  fill("trouble", make("section", {}, make("h1", {}, "Sign in"), make("form", { onsubmit }, make("p", {}, why), make("div", { class: "actions" }, token, make("button", { class: "primary" }, "Sign in")))));
  token.focus();
}

/** @param {unknown} error */
function showTrouble(error) {
  if (error instanceof Refused && error.status === 401) return signIn();
  fill("trouble", notice("bad", "Trouble:", messageOf(error)));
}

/**
 * @param {string} name
 * @returns {Visit}
 */
function newVisit(name) {
  const [thread, view, graph] = ["thread", "view", "graph"].map((key) => place().get(key));
  if (thread !== null) return { name, page: threadPage(thread), scroll: 0 };
  const page = view === "decided" ? decidedPage() : view === "threads" ? threadsPage() : view !== "graphs" ? inboxPage() : graph === null ? graphsPage() : graphPage(graph);
  return { name, page, nodes: nodesOf([make("header", {}, make("h1", { tabindex: -1 }, page.title), page.head), page.body]), scroll: 0 };
}

/** @param {Visit} own */
async function keepLooking(own) {
  const stay = (own.stay = {});
  const isOnShow = () => visit === own && own.stay === stay;
  for (let isFirst = true; isOnShow(); isFirst = false) {
    const [woken, { name }] = [new Promise((done) => (wake = () => done(null))), own];
    try {
      if (isFirst || !document.hidden) await own.page.look(() => isOnShow() && own.name === name);
      if (isOnShow()) fill("trouble");
    } catch (error) {
      if (isOnShow()) showTrouble(error);
    }
    if (!isOnShow()) return;
    if (isFirst && document.activeElement?.matches("body, #places a")) /** @type {HTMLElement | null} */ (document.querySelector("main:not([hidden]) h1"))?.focus({ preventScroll: true });
    for (const span of /** @type {NodeListOf<HTMLElement>} */ (document.querySelectorAll("[data-since]"))) span.textContent = age(Number(span.dataset.since));
    /** @type {(span: number) => Promise<void>} */
    const pause = (span) => new Promise((done) => setTimeout(done, span));
    await Promise.all([pause(LOOK_GAP), Promise.race([pause(LOOK_EVERY), woken])]);
  }
}

function navigate() {
  const thread = place().get("thread");
  const name = thread === null ? `#${place()}` : `thread ${thread}`;
  if (name === visit?.name) return viewed && showThread(viewed.thread);
  if (visit?.nodes) left.set(visit.page.title, Object.assign(visit, { scroll: scrollY }));
  visit?.page.leave?.();
  const own = (visit = [...left.values()].find((earlier) => earlier.name === name) ?? newVisit(name));
  byId("listing").replaceChildren(...(own.nodes ?? []));
  byId("listing").hidden = !own.nodes;
  document.title = own.page.title ?? "Thread";
  const section = thread === null ? hashOf({ view: place().get("view") }) : "#view=threads";
  byId("places").querySelectorAll("a").forEach((link) => (link.ariaCurrent = link.getAttribute("href") === section ? "page" : null));
  scrollTo(0, own.scroll);
  keepLooking(own);
}

identity.then((me) => {
  const signOut = () => {
    sessionStorage.removeItem("token");
    location.replace("console");
  };
  if (me && visit) fill("me", make("span", {}, dotted([me.name, me.tenant])), sessionStorage.getItem("token") && link("Sign out", signOut));
});
// The page restores the scroll position itself, once the list is back.
history.scrollRestoration = "manual";
byId("top").hidden = false;
window.onhashchange = navigate;
navigate();
