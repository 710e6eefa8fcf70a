// The hosted graphs: what each is made of, and a way to start it.

/** @type {Record<string, string>} */
const FINDING_TONES = { error: "bad", warning: "warn", waived: "plain", clearance: "info" };

/**
 * A page that is loaded once.
 * @template T
 * @param {string} path
 * @param {(loaded: T) => void} show
 * @returns {Page["look"]}
 */
function lookOnce(path, show) {
  let isShown = false;
  return async (isCurrent) => {
    // It still asks the server something, to notice a token that is no longer good.
    const loaded = await ask(isShown ? "me" : path);
    if (isShown || !isCurrent()) return;
    isShown = true;
    show(loaded);
  };
}

/** @returns {Page} */
function graphsPage() {
  const tiles = make("div", { class: "tiles" });
  /** @param {GraphSummary} graph */
  const tile = ({ id, name, purpose, state, nodes }) =>
    make("section", {}, make("h3", {}, make("a", { href: hashOf({ view: "graphs", graph: id }) }, name)), purpose && make("p", {}, purpose), make("p", { class: "quiet" }, `${state} · `, clipped(nodes.join(", "), "span", "", 160)));
  /** @param {GraphSummary[]} graphs */
  const show = (graphs) => fill(tiles, graphs.length ? graphs.map(tile) : make("section", { class: "empty wide" }, "This console hosts no graph. Open the one of a server that does."));
  return { title: "Graphs", body: tiles, look: lookOnce("graphs", show) };
}

/**
 * @param {string} id
 * @param {GraphDetail} graph
 */
function startForm(id, { input, conversation }) {
  const properties = Object.fromEntries(Object.entries(input.properties ?? {}).filter(([name]) => name !== conversation));
  const fields = formFor({ ...input, properties }, "Input");
  /** @type {(input: object, key: string) => Promise<void>} */
  const start = async (input, key) => {
    const { thread_id: thread } = await request("threads", { metadata: { graph_id: id } }, key);
    await request(`${threadPath(thread)}/runs`, { assistant_id: id, input }, key);
    location.hash = hashOf({ thread });
  };
  if (!conversation) return actionForm("Start", fields.element, async (key) => start(fields.read(), key));
  const others = Object.keys(properties).length && make("details", input.required?.some((name) => name !== conversation) ? { open: "" } : {}, make("summary", {}, "Other input"), fields.element);
  return chatBox(`graph ${id}`, "Start", async (text, key) => start({ ...fields.read(), [conversation]: [text] }, key), others);
}

/**
 * @param {string} id
 * @returns {Page}
 */
function graphPage(id) {
  const [about, parts] = [make("p", { class: "quiet" }), make("div", { class: "halves" })];
  /** @param {GraphDetail} graph */
  const show = (graph) => {
    const picture = make("div", { class: "picture", tabindex: 0 });
    const rows = graph.manifest.map(({ name, merge, owner, writers, readers, labels }) => [[bold(name), labels.map((label) => [" ", badge("warn", label)])], merge.replaceAll("_", " "), owner, writers, readers]);
    const findings = graph.findings.map(([kind, rule, message]) => notice(FINDING_TONES[kind], `${kind}: ${rule}`, message));
    /** @type {(id: string, title: string, ...body: Child[]) => Element} */
    const part = (id, title, ...body) => make("section", { id, class: ["picture", "manifest"].includes(id) ? "wide" : "" }, make("h2", {}, title), body);
    fill(about, dotted([graph.purpose, `runs on ${graph.graph.name}`, make("a", { href: hashOf({ view: "threads", search: `graph_id=${id}` }) }, "Its threads")]));
    fill(
      parts,
      part("start", "Start a run", startForm(id, graph)),
      part("audit", "Audit", findings.length ? findings : notice("good", "Clean:", "the audit has no error and no warning.")),
      part("picture", "Picture", picture),
      part("manifest", "Manifest", records(["Field", "Merge", "Owner", "Written by", "Read by"], rows, true)),
    );
    drawGraph(picture, graph.graph.picture);
  };
  return { title: id, head: about, body: parts, look: lookOnce(`graphs/${encodeURIComponent(id)}`, show) };
}
