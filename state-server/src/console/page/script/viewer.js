// Shows one thread, at the step and in the subgraph that the URL names.

const timeline = /** @type {HTMLSelectElement} */ (byId("timeline"));
const blameDialog = /** @type {HTMLDialogElement} */ (byId("blame"));

/** @type {{ thread: Thread, story: Story, call: string | null, light: (step: Step) => void } | undefined} */
let viewed;

/** @param {Thread} thread */
function ownSteps({ steps, open }) {
  if (!open.nodes.length && !open.stops.length) return steps;
  // The step that has not committed is shown as one more.
  const [last, title] = [steps[steps.length - 1], `not committed: ${[...new Set(open.nodes)].join(", ") || "stopped"}`];
  return [...steps, { ...open, step: last.step + 1, kind: "open", title, effects: [], routes: [], reads: [], gaps: last.gaps }];
}

/** @type {(step: Step, asked: Set<number>) => string} */
function labelOf(step, asked) {
  const marks = {
    error: step.stops.some((stop) => stop.kind !== "paused") || step.routes.some((route) => route.failure),
    incomplete: step.gaps.length,
    "dropped write": step.effects.some((effect) => effect.dropped),
    question: asked.has(step.step),
    subgraph: step.calls.length,
  };
  return `${step.step}  ${step.title}${Object.entries(marks).map(([mark, has]) => (has ? ` [${mark}]` : "")).join("")}`;
}

/** @param {Thread} thread */
function showThread(thread) {
  const own = ownSteps(thread);
  const calls = own.flatMap((step) => step.calls);
  const call = calls.find((call) => call.steps.length && call.path === place().get("call"));
  const story = call ? new Story(call.steps, thread.graphs[call.graph ?? ""], []) : new Story(own, thread.graphs[""], thread.questions);
  byId("viewer").hidden = byId("stepper").hidden = false;
  const light = viewed?.story.graph === story.graph ? viewed.light : drawGraph(story.graph.picture);
  viewed = { thread, story, call: call?.path ?? null, light };

  document.title = byId("thread").textContent = thread.thread;
  const caller = call && own.find((step) => step.calls.includes(call));
  const back = caller && [make("a", { href: hashWith({ call: null, step: caller.step }) }, "Back to the thread"), ` · subgraph ${call.title} · `];
  const facts = [story.graph.name, thread.status, thread.caller && `for ${thread.caller}`, thread.spent && `spent ${thread.spent}`];
  fill("facts", back, [...facts, own[0].step && `steps before ${own[0].step} were pruned`].filter(Boolean).join(" · "));
  fill("subgraphs", some(calls.filter((inner) => !call || inner.path.startsWith(`${call.path}/`)), 5, callLink, "div"));

  // Options that stay are kept, so that news of a live thread does not scroll the list.
  const asked = new Set(story.questions.map((question) => question.step));
  const options = [...timeline.options];
  options.slice(story.steps.length).forEach((option) => option.remove());
  story.steps.forEach((step, at) => {
    const label = labelOf(step, asked);
    if (!options[at]) timeline.append(make("option", {}, label));
    else if (options[at].textContent !== label) options[at].textContent = label;
  });
  showSelected();
}

function hideThread() {
  viewed = undefined;
  blameDialog.close();
  byId("viewer").hidden = byId("stepper").hidden = byId("found").hidden = true;
  inputById("search").value = "";
}

/** With no step in the URL it is the latest, so a live thread is followed. */
function showSelected() {
  if (!viewed) return;
  const { story, light } = viewed;
  const wanted = story.indexOf(Number.parseInt(place().get("step") ?? ""));
  const index = story.steps[wanted] ? wanted : story.steps.length - 1;
  const [step, focused] = [story.steps[index], document.activeElement];
  const { state, replaced } = story.replay(index);
  timeline.selectedIndex = index;
  showSummary(story, index);
  showStep(story, step, replaced);
  showState(story, step, state);
  light(step);
  if (!focused?.isConnected) byId("step-title").focus({ preventScroll: true });
}

/**
 * A jump is a place to come back to. A walk from step to step is not.
 * @param {number} index
 */
function select(index, isJump = false) {
  const step = viewed?.story.steps[index];
  if (!step) return;
  history[isJump ? "pushState" : "replaceState"](null, "", hashWith({ step: step.step }));
  showSelected();
}

/** @param {number} step */
function jump(step) {
  blameDialog.close();
  select(viewed?.story.indexOf(step) ?? -1, true);
  byId("step-title").focus();
}

/** @param {number} step */
const stepLink = (step) => link(`step ${step}`, () => jump(step));

/** @param {string} field */
function blame(field) {
  if (!viewed) return;
  showBlame(viewed.story, field);
  blameDialog.showModal();
}

function showFound() {
  const text = inputById("search").value.trim();
  const found = (text && viewed?.story.search(text)) || [];
  /** @type {(hit: { step: number, line: string }) => Child} */
  const hit = ({ step, line }) => {
    const start = Math.max(0, line.toLowerCase().indexOf(text.toLowerCase()) - 80);
    return row(stepLink(step), code(`${start ? "…" : ""}${line.slice(start)}`));
  };
  byId("found").hidden = !text;
  fill("found", make("h2", {}, `${found.length} found`), some(found, 10, hit, "table", "first"));
  if (text) byId("found").scrollIntoView({ block: "nearest" });
}

function goToStep() {
  const input = inputById("go-to");
  const steps = viewed?.story.steps ?? [];
  const isKept = steps.some((step) => step.step === input.valueAsNumber);
  input.setCustomValidity(isKept ? "" : `The steps are ${steps[0]?.step} to ${steps.at(-1)?.step}.`);
  if (input.reportValidity()) jump(input.valueAsNumber);
}

timeline.onchange = () => select(timeline.selectedIndex);
byId("previous").onclick = () => select(timeline.selectedIndex - 1);
byId("next").onclick = () => select(timeline.selectedIndex + 1);
byId("search").oninput = showFound;
byId("go-to").oninput = () => inputById("go-to").setCustomValidity("");
byId("go-to").addEventListener("keydown", (event) => event.key === "Enter" && goToStep());
document.onkeydown = (event) => {
  const move = event.key === "ArrowLeft" ? -1 : event.key === "ArrowRight" ? 1 : 0;
  const isTaken = event.target instanceof Element && event.target.matches("input, textarea, #graph");
  if (!move || !viewed || isTaken || event.altKey || event.metaKey || blameDialog.open) return;
  event.preventDefault();
  select(timeline.selectedIndex + move);
};
