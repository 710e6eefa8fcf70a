// Runs a thread again from one of its steps, with or without an edit.

/**
 * A field that is set starts from its value. One that gathers starts empty, and what is entered is added.
 * @param {Writes} writes
 * @param {Story} story
 * @param {Map<string, Value>} state
 */
function editFields({ schema, fields }, story, state) {
  return Object.entries(schema.properties ?? {}).map(([name, property]) => {
    const [own, value] = [fields[name], state.get(fields[name])];
    const start = value && story.isWhole(own) ? parseExactly(flat(value)) : undefined;
    const shown = story.fields.get(own)?.merge === "messages" ? { type: "array", items: { type: "string" }, description: "as the user's messages" } : property;
    return /** @type {const} */ ([name, field(shown, schema, name, start, start === undefined)]);
  });
}

/**
 * @param {string} id
 * @param {string} graph
 * @param {Story} story
 * @param {Step} step
 */
async function rerunDialog(id, graph, story, step) {
  const { state } = story.replay(story.indexOf(step.step));
  /** @type {(node: string) => Promise<Writes>} */
  const writesOf = (node) => ask(`graphs/${encodeURIComponent(graph)}/writes?${new URLSearchParams({ as: node })}`);
  const first = step.nodes[0] ?? "START";
  const writes = await writesOf(first);
  const options = ["START", ...writes.nodes].map((node) => make("option", { value: node, ...(node === first && { selected: "" }) }, node === "START" ? "the input" : node));
  const [writer, slot] = [/** @type {HTMLSelectElement} */ (make("select", {}, options)), make("div", {})];
  /** @type {ReturnType<typeof editFields>} */
  let fields = [];
  /** @param {Writes} writes */
  const show = (writes) => {
    // What has been typed stays, and the server says so if the other node may not write it.
    fields = [...new Map([...editFields(writes, story, state), ...fields.filter(([, own]) => own.isTouched())])];
    slot.replaceChildren(...fields.map(([, own]) => own.element));
  };
  show(writes);
  writer.onchange = () => writesOf(writer.value).then(show, showTrouble);

  // A second try after a lost reply must run from the edit that was stored, and not make another.
  const edits = new Map();
  /** @param {string} key */
  const run = async (key) => {
    const values = Object.fromEntries(fields.filter(([, own]) => own.isTouched()).map(([name, own]) => [name, own.read()]).filter(([, value]) => value !== undefined));
    const edit = { values, as_node: writer.value, checkpoint_id: step.checkpoint };
    const name = JSON.stringify(edit);
    const isEdit = Object.keys(values).length > 0 || writer.value !== first;
    if (!isEdit && step.step === viewed?.thread.steps.at(-1)?.step) raise({ label: "Nothing is changed" }, writer, "the thread is at this step already");
    if (isEdit && !edits.has(name)) edits.set(name, (await request(`${threadPath(id)}/state`, edit)).checkpoint_id);
    await request(`${threadPath(id)}/runs`, { assistant_id: graph, checkpoint_id: edits.get(name) ?? step.checkpoint }, key);
  };
  const says = make("p", {}, "This makes a new branch, and the steps so far stay in the history. A question that waits is closed. Change nothing to run the same tasks again.");
  const as = make("label", { class: "field" }, make("span", { class: "name" }, "Write as"), quiet(" · the run goes on to what follows this node"), writer);
  confirmThen(`Run again from step ${step.step}`, "Run", [says, as, slot], run);
}

/**
 * A step that is not committed is run again from the one before it.
 * @type {(id: string, thread: Thread, shown: Step) => Child}
 */
function stepButtons(id, { hosted, may, standing, steps }, shown) {
  const step = shown.kind === "open" ? steps[steps.length - 1] : shown;
  const story = !viewed?.isInside && viewed?.story;
  if (!story || !hosted || !may?.edit || !step.checkpoint || ["queued", "running"].includes(standing.state)) return null;
  return make("div", { class: "actions", "data-step": step.step }, button("Edit and run again", () => rerunDialog(id, hosted, viewed?.story ?? story, step).catch(showTrouble)));
}
