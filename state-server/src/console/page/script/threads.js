// The list of threads.

/** Counting reads many threads, so it is done less often than the list, in milliseconds. */
const COUNT_EVERY = 10_000;

/** @returns {Page} */
function threadsPage() {
  /** @param {Record<string, string | null>} changes */
  const narrow = (changes) => {
    stayAt(hashWith({ ...changes, offset: null }));
    lookNow();
  };
  const oninput = () => narrow({ search: search.value || null });
  const search = /** @type {HTMLInputElement} */ (make("input", { type: "search", value: place().get("search") ?? "", placeholder: "An id, a graph, or key=value", "aria-label": "Search threads", oninput }));
  const [chips, list, foot] = [make("div", { id: "counts", class: "actions" }), make("section", {}), make("p", {})];
  let counted = { at: 0, of: "" };

  /** @param {Count & { state: string }} count */
  const chip = (count) => {
    const isChosen = place().get("state") === count.state;
    const onclick = () => narrow({ state: isChosen ? null : count.state });
    // Those with no thread stay, so that none moves when a count changes.
    return make("button", { class: "chip", type: "button", "aria-pressed": `${isChosen}`, onclick }, `${count.state} `, bold(countOf(count)));
  };
  /** @type {(row: Row) => Child[]} */
  const cells = ({ id, name, graph, standing, updated, metadata }) => [
    [make("a", { class: "id", href: hashOf({ thread: id }) }, name), metadata && make("div", { class: "quiet" }, metadata)],
    graph,
    stateBadge(standing),
    (standing.reason || standing.until) && make("div", {}, reasonView(standing)),
    updated && quiet(localTime(updated)),
  ];
  /** @type {Page["look"]} */
  const look = async (isCurrent) => {
    const query = place();
    /** @type {{ threads: Row[], hasMore: boolean }} */
    const { threads, hasMore } = await ask(`threads?${query}`);
    if (!isCurrent()) return;
    fill(list, threads.length ? records(["Thread", "Graph", "State", "Reason", "Updated"], threads.map(cells)) : make("div", { class: "empty" }, "No thread is found."));
    fill(foot, hasMore && make("a", { href: hashWith({ offset: Number(query.get("offset")) + threads.length }) }, "Older threads"));
    const of = `${query} ${threads.map((row) => row.standing.state)}`;
    if (counted.of === of && Date.now() < counted.at + COUNT_EVERY) return;
    const counts = await ask(`counts?${query}`);
    if (!isCurrent()) return;
    counted = { at: Date.now(), of };
    fill(chips, counts.map(chip));
  };
  return { title: "Threads", head: [make("div", { class: "actions" }, search), chips], body: [list, foot], look };
}
