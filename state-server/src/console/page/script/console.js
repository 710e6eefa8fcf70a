// The console: the inbox, the list of threads, and a thread that is followed as it runs.

/** How often the page looks for news, in milliseconds. */
const LOOK_EVERY = 1000;

/** @typedef {(isCurrent: () => boolean) => Promise<void>} Look */

/** What is on show. It changes when the reader goes elsewhere, which ends the old page's looking. */
let visit = { name: "" };

/** @returns {Look} */
function inboxPage() {
  const [title, foot] = [make("h1", { tabindex: -1 }, "Inbox"), make("p", {})];
  const [summary, cards] = [make("p", { class: "quiet" }), new Cards(make("div", { id: "questions" }), true)];
  const after = new URLSearchParams({ thread: place().get("after") ?? "", question: place().get("question") ?? "" });
  document.title = "Inbox";
  fill("listing", make("header", {}, title, summary), cards.parent, foot);
  return async () => {
    /** @type {Inbox} */
    const { me, questions, hasMore } = await ask(`inbox?${after}`);
    const last = questions[questions.length - 1];
    summary.textContent = `${questions.length || "None"}${hasMore ? " and more" : ""} waiting · you answer as ${me}`;
    const next = hasMore ? hashWith({ after: last.thread, question: last.id }) : null;
    if (foot.firstElementChild?.getAttribute("href") !== next) foot.replaceChildren(...nodesOf(next && make("a", { href: next }, "More questions")));
    const listed = new Set(questions.map((asked) => asked.id));
    const gone = [...cards.shown.values()].filter(({ asked }) => asked.pending && !listed.has(asked.id));
    cards.update(questions.toSorted((a, b) => a.askedAt - b.askedAt));
    for (const { asked } of gone) {
      const closed = { question: { ...asked, pending: false, verdict: "its thread is gone" } };
      const now = await ask(`${threadPath(asked.thread)}/questions/${asked.id}`).catch((error) => (error.status === 404 ? closed : Promise.reject(error)));
      cards.update([now.question]);
    }
  };
}

/** @returns {Look} */
function threadsPage() {
  const query = place();
  const search = /** @type {HTMLInputElement} */ (make("input", { type: "search", value: query.get("search") ?? "", placeholder: "Part of an id, or key=value", "aria-label": "Search threads" }));
  const statuses = ["busy", "interrupted", "error", "idle"].map((status) => make("option", status === query.get("status") ? { selected: "" } : {}, status));
  const status = /** @type {HTMLSelectElement} */ (make("select", { "aria-label": "Status" }, make("option", { value: "" }, "any status"), statuses));
  const results = make("section", {});
  let [shown, asks] = ["", 0];
  const look = async () => {
    const [own, offset] = [++asks, Number(query.get("offset"))];
    /** @type {{ threads: Row[], hasMore: boolean }} */
    const found = await ask(`threads?${query}`);
    if (own !== asks || shown === JSON.stringify(found)) return;
    shown = JSON.stringify(found);
    const rows = found.threads.map(({ id, name, graph, status, step, updated, metadata }) =>
      row(make("a", { href: hashWith({ thread: id }, new URLSearchParams()) }, name), graph, status, [quiet(step === null ? "no step yet" : `step ${step}, ${updated} `), metadata && code(metadata)]),
    );
    const more = found.hasMore && make("a", { href: hashWith({ offset: offset + rows.length }) }, "More threads");
    results.replaceChildren(...nodesOf([rows.length ? make("table", {}, rows) : quiet("No thread is found."), more]));
  };
  search.oninput = status.onchange = () => {
    visit.name = hashWith({ search: search.value, status: status.value || null, offset: null }, query);
    history.replaceState(null, "", visit.name);
    look().catch(showTrouble);
  };
  document.title = "Threads";
  fill("listing", make("header", {}, make("h1", { tabindex: -1 }, "Threads"), make("div", { class: "actions" }, search, status)), results);
  return look;
}

/**
 * @param {string} id
 * @returns {Look}
 */
function threadPage(id) {
  const cards = new Cards(byId("waiting"), false);
  let [thread, shown] = [/** @type {Thread | undefined} */ (undefined), ""];
  fill("waiting");
  return async (isCurrent) => {
    const last = thread?.steps.at(-1);
    /** @type {Thread} */
    let news = await ask(`${threadPath(id)}?from=${last ? last.step + 1 : 0}`);
    if (thread && news.edition !== thread.edition) [thread, news] = [undefined, await ask(threadPath(id))];
    const standing = JSON.stringify([news.status, news.open, news.questions]);
    if (!isCurrent() || (standing === shown && !news.steps.length)) return;
    const isSame = (/** @type {string} */ key) => JSON.stringify(thread?.graphs[key]) === JSON.stringify(news.graphs[key]);
    const graphs = { ...thread?.graphs, ...Object.fromEntries(Object.entries(news.graphs).filter(([key]) => !isSame(key))) };
    [thread, shown] = [{ ...news, graphs, steps: [...(thread?.steps ?? []), ...news.steps] }, standing];
    cards.update(thread.questions);
    showThread(thread);
  };
}

/** @param {unknown} error */
function showTrouble(error) {
  if (!(error instanceof Refused && error.status === 401)) return fill("trouble", notice("bad", "Trouble:", messageOf(error)));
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
  ["listing", "viewer", "blame", "me"].forEach((id) => fill(id));
  [byId("places").hidden, byId("stepper").hidden, document.title, window.onhashchange] = [true, true, "Sign in", null];
  fill("trouble", make("form", { onsubmit }, notice("warn", why), make("div", { class: "actions" }, token, make("button", {}, "Sign in"))));
  token.focus();
}

async function navigate() {
  const thread = place().get("thread");
  const name = thread === null ? `#${place()}` : `thread ${thread}`;
  if (name === visit.name) return viewed && showThread(viewed.thread);
  const own = (visit = { name });
  hideThread();
  byId("listing").hidden = thread !== null;
  const look = thread !== null ? threadPage(thread) : place().has("search") ? threadsPage() : inboxPage();
  for (let isFirst = true; visit === own; isFirst = false) {
    try {
      if (isFirst || !document.hidden) await look(() => visit === own);
      if (visit === own) fill("trouble");
    } catch (error) {
      if (visit === own) showTrouble(error);
      if (error instanceof Refused && error.status === 401) return;
    }
    const heading = thread === null ? byId("listing").querySelector("h1") : byId("thread");
    if (isFirst && document.activeElement === document.body) heading?.focus({ preventScroll: true });
    document.querySelectorAll("time").forEach((time) => (time.textContent = age(Number(time.dataset.at))));
    await new Promise((wake) => setTimeout(wake, LOOK_EVERY));
  }
}

async function showIdentity() {
  /** @type {{ name: string, tenant: string | null }} */
  const { name, tenant } = await ask("me");
  const signOut = () => {
    sessionStorage.removeItem("token");
    location.replace("console");
  };
  fill("me", quiet(name, tenant && ` · ${tenant}`), sessionStorage.getItem("token") && link("Sign out", signOut));
}

byId("places").hidden = false;
// The page's own requests say what the trouble is.
showIdentity().catch(() => {});
window.onhashchange = navigate;
navigate();
