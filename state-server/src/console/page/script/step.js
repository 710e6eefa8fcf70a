// One step, the state after it, and every write to a field.

/** @param {string} name */
const fieldLink = (name) => link(name, () => blame(name));

/** @param {Step["gaps"][0]} gap */
const gapView = ({ field, message }) => notice("bad", `${field} is incomplete:`, message);

/** @type {(stop: Stop, step: Step) => Element} */
function stopView(stop, step) {
  const { kind, message } = stop;
  if (kind !== "paused") return notice("bad", kind.replaceAll("_", " "), message);
  return step.kind === "open" && stop === step.stops.at(-1) ? notice("warn", "paused", message) : make("p", { class: "quiet" }, `It waited ${message}.`);
}

/**
 * The writes that a conflict or an abandoned run left out of the state.
 * @param {Step} step
 */
const uncommittedView = ({ uncommitted }) =>
  uncommitted.length && notice("bad", "Not committed", some(uncommitted, 20, ([task, what, value]) => row(bold(task), what, code(value)), "table", "first"));

/**
 * @param {Cells | undefined} value
 * @param {boolean} gathers
 */
function valueView(value, gathers) {
  if (!value) return quiet("only its readers may see it");
  const parts = gathers ? partsOf(value) : undefined;
  return parts?.length ? some(parts, typeof parts[0] === "string" ? 5 : 20, itemView, "div") : code(flat(value));
}

/** @type {(effect: Effect, before?: Item) => Child} */
function written(effect, before) {
  const said = saidIn(effect);
  const dropped = effect.dropped && notice("bad", "Dropped", "for a later write of this step");
  const was = before && make("div", {}, quiet("was "), code(itemText(before), "quiet"));
  return [said ? itemView(said) : [quiet(`${effect.verb} `), code(effect.what)], was, dropped];
}

/** @param {Call} call */
const callLink = (call) =>
  make("p", {}, call.steps.length ? make("a", { href: hashWith({ call: call.path, step: null }) }, `Subgraph ${call.title}`) : `Subgraph ${call.title}`);

/**
 * @param {Story} story
 * @param {Step} step
 * @param {Map<Effect, Item | undefined>} replaced
 */
function showStep(story, step, replaced) {
  /** @type {(route: Step["routes"][0]) => Child} */
  const route = ({ from, said, failure }) => (failure ? notice("bad", `${from} failed:`, failure) : make("p", {}, bold(from), ` went on to ${said || "END"}`));
  fill(
    "step",
    make("h3", { id: "step-title", tabindex: -1 }, `Step ${step.step}: ${step.title} `, quiet(step.at && localTime(step.at))),
    step.parent !== step.step - 1 && typeof step.parent === "number" && make("p", {}, "It goes on from ", stepLink(step.parent), "."),
    step.stops.map((stop) => stopView(stop, step)),
    some(story.questions.filter((asked) => asked.step === step.step), 20, questionLine, "div"),
    step.reads.map(([node, read]) => make("p", {}, bold(node), " read ", read.length ? read.map((name) => [fieldLink(name), " "]) : "nothing")),
    some(step.calls, 20, callLink, "div"),
    some(step.effects, 50, (effect) => row(bold(effect.author), fieldLink(effect.field), written(effect, replaced.get(effect)))),
    uncommittedView(step),
    some(step.routes, 50, route, "div"),
    step.gaps.map(gapView),
    step.spent && make("p", {}, `Spent ${step.spent}`),
    tools.forStep(step),
  );
}

/**
 * @param {Story} story
 * @param {Step} step
 * @param {Map<string, Value>} state
 */
function showState(story, step, state) {
  byId("state-title").textContent = step.kind === "open" ? "State now" : `State after step ${step.step}`;
  const changed = new Set(step.effects.map((effect) => effect.field));
  const known = story.graph.fields.filter((field) => field.hidden || state.has(field.name)).map((field) => field.name);
  const rows = [...new Set([...known, ...state.keys()])].map((name) => {
    const field = story.fields.get(name);
    const line = row(fieldLink(name), quiet(field?.owner ? `owner: ${field.owner}` : field?.merge), valueView(state.get(name), !!field && !story.isWhole(name)));
    line.classList.toggle("changed", changed.has(name));
    return line;
  });
  fill("state", rows);
}

/**
 * @param {Story} story
 * @param {string} name
 */
function showBlame(story, name) {
  const writes = story.writesOf().filter(({ effect }) => effect.field === name);
  
  const rows = some(writes, 100, ({ step, effect }) => row(stepLink(step), bold(effect.author), written(effect)));
  showDialog(`Every write to ${name}`, writes.length ? rows : quiet("There is none to show in the steps kept."));
}
