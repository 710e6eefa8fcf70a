// The questions that wait, and those that have been answered.

/**
 * The filters of a list of questions. They are kept in the URL.
 * @param {string} mine what the switch for one's own is called
 * @param {() => void} onchange
 */
function questionFilters(mine, onchange) {
  const query = place();
  const search = /** @type {HTMLInputElement} */ (make("input", { type: "search", value: query.get("search") ?? "", placeholder: "Search", "aria-label": "Search questions" }));
  const graph = /** @type {HTMLSelectElement} */ (make("select", { "aria-label": "Graph" }, make("option", { value: "" }, "All graphs")));
  const [toggle, isMine] = switchView(mine, query.has("mine"));
  /** @param {(string | null | undefined)[]} names */
  const offer = (names) => {
    const known = new Set([...graph.options].map((option) => option.value));
    for (const name of new Set(names)) if (name && !known.has(name)) graph.append(make("option", { value: name }, name));
  };
  offer([query.get("graph")]);
  graph.value = query.get("graph") ?? "";
  identity.then((me) => offer(me?.graphs ?? []));
  const oninput = () => {
    stayAt(hashWith({ search: search.value || null, graph: graph.value || null, mine: isMine.checked ? "true" : null, after: null }));
    onchange();
  };
  return { element: make("div", { class: "actions", oninput }, search, graph, toggle), offer };
}

/** @type {(page: Questions, more: string) => Child} */
const pageLinks = ({ next }, more) => dotted([place().has("after") && make("a", { href: hashWith({ after: null }) }, "Back to the first"), next && make("a", { href: hashWith({ after: next }) }, more)]);

/**
 * What has come of a question that has left the inbox.
 * @param {Question} asked
 * @returns {Promise<Question>}
 */
async function latestOf(asked) {
  try {
    return await ask(`${questionPath(asked)}/outcome`);
  } catch (error) {
    if (!(error instanceof Refused && [403, 404].includes(error.status))) throw error;
    return { ...asked, pending: false, verdict: "", outcome: { word: "gone", tone: "plain", detail: "its thread was deleted, or is no longer yours to see", isFinal: true } };
  }
}

/** @returns {Page} */
function inboxPage() {
  const [summary, list, empty, foot] = [make("p", { id: "total", class: "quiet" }), make("div", { id: "questions" }), make("section", { class: "empty", hidden: "" }), make("p", {})];
  let cards = new Cards(list, true);
  const filters = questionFilters("Only what I may answer", () => {
    list.replaceChildren();
    cards = new Cards(list, true);
    lookNow();
  });
  /** @type {Page["look"]} */
  const look = async (isCurrent) => {
    const own = cards;
    /** @type {Questions} */
    const page = await ask(`inbox?${place()}`);
    if (own !== cards || !isCurrent()) return;
    const listed = new Set(page.questions.map((asked) => asked.id));
    const gone = [...own.shown.values()].filter(({ asked }) => !asked.outcome.isFinal && !listed.has(asked.id));
    own.update(page.questions);
    filters.offer(page.questions.map((asked) => asked.graph));
    summary.textContent = page.total ? `${countOf(page.total)} waiting, the oldest first` : "The oldest first";
    empty.toggleAttribute("hidden", own.shown.size > 0);
    empty.textContent = place().size ? "Nothing that waits fits these filters." : "Nothing waits for an answer.";
    fill(foot, pageLinks(page, "Newer questions"));
    own.update(await Promise.all(gone.map(({ asked }) => latestOf(asked))));
  };
  return { title: "Inbox", head: [summary, filters.element], body: [list, empty, foot], look };
}

/** @returns {Page} */
function decidedPage() {
  const [summary, list, foot] = [make("p", { id: "total", class: "quiet" }), make("section", {}), make("p", {})];
  const filters = questionFilters("Only my answers", lookNow);
  /** @type {(asked: Question) => Child[]} */
  const cells = (asked) => [
    asked.answeredAt && localTime(asked.answeredAt),
    [make("div", {}, bold(asked.subject.tool ?? asked.key), " ", clipped(subjectLine(asked.subject), "span", "", 200)), editLine(asked), make("div", { class: "quiet" }, dotted([asked.graph, threadLink(asked)]))],
    make("div", {}, clipped(asked.verdict, "span")),
    make("div", {}, outcomeView(asked)),
  ];
  /** @type {Page["look"]} */
  const look = async (isCurrent) => {
    /** @type {Questions} */
    const page = await ask(`decided?${place()}`);
    if (!isCurrent()) return;
    filters.offer(page.questions.map((asked) => asked.graph));
    summary.textContent = page.total ? `${countOf(page.total)} answered, the latest first` : "The latest first";
    fill(list, page.questions.length ? records(["When", "What", "Answer", "What came of it"], page.questions.map(cells)) : make("div", { class: "empty" }, "No answer is found."));
    fill(foot, pageLinks(page, "Earlier answers"));
  };
  return { title: "Decided", head: [summary, filters.element], body: [list, foot], look };
}
