// Shows one thread, at the step and in the subgraph that the URL names.

const timeline = /** @type {HTMLSelectElement} */ (byId("timeline"));

/** @type {{ thread: Thread, story?: Story, isInside?: boolean, light?: (step: Step) => void } | undefined} */
let viewed;

/**
 * What can be done to a run or from a step. A report has nothing.
 * @type {{ forRun(run: Run): Child, forStep(step: Step): Child }}
 */
const tools = { forRun: () => null, forStep: () => null };

/**
 * The step that has not committed is shown as one more.
 * @param {Step[]} steps
 * @param {OpenStep} open
 * @returns {Step[]}
 */
function withOpenStep(steps, open) {
  if (!open.nodes.length && !open.stops.length) return steps;
  const [last, title] = [steps[steps.length - 1], `not committed: ${[...new Set(open.nodes)].join(", ") || "stopped"}`];
  return [...steps, { ...open, step: last.step + 1, parent: last.step, kind: "open", title, effects: [], routes: [], reads: [], gaps: last.gaps }];
}

/**
 * A subgraph's failures and questions are stored with the step of its caller, and are moved to its own steps here.
 * @param {Thread} thread
 * @param {Call} call
 * @param {Step} caller
 */
function storyInside(thread, call, caller) {
  const stops = call.unfinished.length ? caller.stops.filter((stop) => stop.kind !== "paused") : [];
  const steps = withOpenStep(call.steps, { nodes: call.unfinished, stops, calls: [], uncommitted: [], totals: {} });
  const own = thread.questions.filter((asked) => asked.site === call.site && asked.step === caller.step);
  const questions = own.map((asked, at) => {
    const visits = steps.filter((step) => step.nodes.includes(asked.node));
    const earlier = own.slice(0, at).filter((other) => other.node === asked.node && other.key === asked.key && other.outcome.word !== "void");
    return { ...asked, step: (visits[earlier.length] ?? visits.at(-1) ?? steps[steps.length - 1]).step };
  });
  return new Story(steps, thread.graphs[call.graph ?? ""], questions);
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

/** @type {(thread: Thread, ...more: Child[]) => void} */
function showFacts(thread, ...more) {
  document.title = byId("thread").textContent = thread.thread;
  const facts = [thread.hosted ?? thread.graphs[""]?.name, thread.caller && `for ${thread.caller}`, ...spending(thread), ...more];
  fill("facts", make("p", {}, stateBadge(thread.standing), " ", reasonView(thread.standing)), make("p", { class: "quiet" }, dotted(facts)));
  showRuns(thread);
}

/** @param {Thread} thread */
function showThread(thread) {
  [byId("viewer").hidden, byId("stepper").hidden] = [false, false];
  byId("viewer").classList.toggle("no-steps", !thread.open);
  if (!thread.open) {
    viewed = { thread };
    return showFacts(thread, "it has no step yet");
  }
  const own = withOpenStep(thread.steps, thread.open);
  const calls = own.flatMap((step) => step.calls);
  const call = calls.find((call) => call.steps.length && call.path === place().get("call"));
  const caller = call && own.find((step) => step.calls.includes(call));
  const story = call && caller ? storyInside(thread, call, caller) : new Story(own, thread.graphs[""], thread.questions);
  const light = viewed?.story?.graph === story.graph ? viewed.light : drawGraph(byId("graph"), story.graph.picture, blame);
  viewed = { thread, story, isInside: !!call, light };

  const back = caller && [`subgraph ${call.title} · `, make("a", { href: hashWith({ call: null, step: caller.step }) }, "Back to the thread")];
  showFacts(thread, own[0].step && `steps before ${own[0].step} were pruned`, back);
  fill("subgraphs", some(calls.filter((inner) => !call || inner.path.startsWith(`${call.path}/`)), 5, callLink, "div"));
  showBranches(story);
  if (!byId("found").hidden) showFound();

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
  [viewed, compared, showRuns.showsAll] = [undefined, [], false];
  dialog.close();
  byId("viewer").hidden = byId("stepper").hidden = byId("found").hidden = true;
  inputById("search").value = "";
  fill("missing");
}

/**
 * Why the page cannot show what its URL names, if it cannot.
 * @param {Story} story
 */
function whatIsMissing(story) {
  const [call, step] = [place().get("call"), place().get("step")];
  if (call !== null && !viewed?.isInside) return `The steps of the subgraph ${call} were pruned, or never there. This is the thread itself.`;
  if (step === null || story.steps.some((own) => `${own.step}` === step)) return null;
  return `${/^\d+$/.test(step) && Number(step) < story.steps[0].step ? `Step ${step} was pruned` : `There is no step ${step}`}. This is the latest.`;
}

/** With no step in the URL it is the latest, so a live thread is followed. */
function showSelected() {
  if (!viewed?.story) return;
  const [story, light, missing] = [viewed.story, viewed.light, whatIsMissing(viewed.story)];
  const isPinned = place().has("step") && !missing;
  const index = isPinned ? story.indexOf(Number(place().get("step"))) : story.steps.length - 1;
  const [step, focused] = [story.steps[index], document.activeElement];
  const { state, replaced } = story.replay(index);
  if (timeline.selectedIndex !== index) timeline.selectedIndex = index;
  byId("follow").setAttribute("aria-pressed", `${!isPinned}`);
  fill("missing", missing && notice("warn", "Not found:", missing));
  showSummary(story, index);
  showStep(story, step, replaced);
  showState(story, step, state);
  light?.(step);
  if (!focused?.isConnected && document.activeElement === document.body) byId("step-title").focus({ preventScroll: true });
}

/**
 * A jump is a place to come back to. A walk from step to step is not.
 * @param {number} index
 */
function select(index, isJump = false) {
  const step = viewed?.story?.steps[index];
  if (!step) return;
  history[isJump ? "pushState" : "replaceState"](null, "", hashWith({ step: step.step, ...(!viewed?.isInside && { call: null }) }));
  showSelected();
}

function follow() {
  history.replaceState(null, "", hashWith({ step: null }));
  showSelected();
}

/** @param {number} step */
function jump(step) {
  dialog.close();
  select(viewed?.story?.indexOf(step) ?? -1, true);
  byId("step-title").focus();
}

/** @param {number} step */
const stepLink = (step) => link(`step ${step}`, () => jump(step));

/** @param {string} field */
function blame(field) {
  if (viewed?.story) showBlame(viewed.story, field);
}

function goToStep() {
  const input = inputById("go-to");
  const steps = viewed?.story?.steps ?? [];
  const isKept = steps.some((step) => step.step === input.valueAsNumber);
  input.setCustomValidity(isKept ? "" : steps.length ? `The steps are ${steps[0].step} to ${steps.at(-1)?.step}.` : "It has no step yet.");
  if (input.reportValidity()) jump(input.valueAsNumber);
}

timeline.onchange = () => select(timeline.selectedIndex);
byId("previous").onclick = () => select(timeline.selectedIndex - 1);
byId("next").onclick = () => select(timeline.selectedIndex + 1);
byId("follow").onclick = follow;
byId("go-to").oninput = () => inputById("go-to").setCustomValidity("");
byId("go-to").addEventListener("keydown", (event) => event.key === "Enter" && goToStep());
document.onkeydown = (event) => {
  const move = event.key === "ArrowLeft" ? -1 : event.key === "ArrowRight" ? 1 : 0;
  const isTaken = event.target instanceof Element && event.target.matches("input, textarea, select:not(#timeline), #graph");
  if (!move || !viewed || isTaken || event.altKey || event.metaKey || dialog.open) return;
  event.preventDefault();
  select(timeline.selectedIndex + move);
};
