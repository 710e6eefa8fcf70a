"use strict";

const data = JSON.parse(document.getElementById("data").textContent);
const byId = (id) => document.getElementById(id);
const fields = new Map(data.fields.map((field) => [field.name, field]));
const steps = data.steps;
const WHOLE = ["plain", "overwrite", "owned", "last_write_wins"];

// The step that has not committed is shown as one more, if there is anything to say of it.
if (data.next.length || data.stops.length) {
  const title = `not committed: ${[...new Set(data.next)].join(", ") || "stopped"}`;
  const empty = { effects: [], routes: [], reads: [], calls: data.calls, gaps: steps.at(-1).gaps };
  steps.push({ ...empty, step: steps.at(-1).step + 1, kind: "open", title, nodes: data.next, stops: data.stops });
}
const indexOf = (step) => step - steps[0].step;

/** Strings among the children become text nodes, so stored text is never read as markup. */
function make(tag, attributes, ...children) {
  const drawn = ["svg", "g", "rect", "text", "path", "marker", "title"].includes(tag);
  const element = drawn ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element[name] = value;
    else element.setAttribute(name, value);
  }
  for (const child of children.flat()) if (child) element.append(child);
  return element;
}

const fill = (id, ...children) => byId(id).replaceChildren(make("div", {}, ...children));
const quiet = (text) => make("span", { class: "quiet" }, text);
const link = (text, onclick) => make("button", { class: "link", type: "button", onclick }, text);
const fieldLink = (name) => link(name, () => blame(name));
const row = (...cells) => make("tr", {}, cells.map((cell) => make("td", {}, cell)));
const notice = (tone, head, ...rest) => make("div", { class: `notice ${tone}` }, make("b", {}, head), " ", ...rest);

/** A long value is cut until it is asked for. */
function code(text, attributes = {}) {
  const shown = make("code", attributes, text.slice(0, 400));
  if (text.length > 400) shown.append(" ", link(`show all ${text.length} characters`, () => shown.replaceChildren(text)));
  return shown;
}

/** An object by its parts, the shortest first, since that is usually the verdict. */
function glance({ what, parts }, attributes) {
  if (!parts?.length || parts.length > 8) return code(what, attributes);
  const part = ([key, value], rank) => make("span", { class: "part" }, quiet(`${key} `), code(value, rank ? {} : { class: "lead" }), " ");
  return [...parts].sort((a, b) => a[1].length - b[1].length).map(part);
}

/** The last few of many, with a button for the rest. */
function latest(items, few, render, tag = "table") {
  const body = make(tag, {}, items.slice(-few).map(render));
  if (items.length <= few) return body;
  const more = link(`show the ${items.length - few} before these`, () => more.parentNode.replaceChildren(make(tag, {}, items.map(render))));
  return make("div", {}, more, body);
}

/** The steps that led to this one, oldest first, as far back as one that `isStart` holds of. */
function lineage(index, isStart) {
  const path = [];
  while (steps[index]) {
    path.push(steps[index]);
    if (isStart(steps[index])) break;
    index = steps[index].from == null ? index - 1 : indexOf(steps[index].from);
  }
  return path.reverse();
}

/** The state after a step, and the value that each of its writes replaced. */
function replay(index) {
  const state = new Map();
  const replaced = new Map();
  const copy = ({ text, items, entries }) => ({ text, items: items && [...items], entries: entries && new Map(entries) });
  for (const step of lineage(index, (step) => step.base)) {
    for (const [name, cells] of step.base ?? []) state.set(name, copy(cells));
    for (const effect of step.effects) {
      const { op } = effect;
      const cells = state.get(effect.field);
      if (op.set) state.set(effect.field, copy(op.set));
      if (op.set && step === steps[index] && !effect.clears) replaced.set(effect, flat(cells));
      if (op.append) cells.items.push(op.append);
      if (op.put) replaced.set(effect, cells.entries.get(op.put[0]));
      if (op.put) cells.entries.set(...op.put);
      if (op.replace) replaced.set(effect, cells.items.splice(op.replace[0], 1, op.replace[1])[0]);
      if ("remove" in op) replaced.set(effect, cells.items.splice(op.remove, 1)[0]);
    }
  }
  return { state, replaced };
}

const parts = ({ items, entries }) => items ?? (entries && [...entries].map((entry) => entry.join(":")));

function flat(cells) {
  return cells.text ?? (cells.items ? `[${parts(cells).join(",")}]` : `{${parts(cells).join(",")}}`);
}

function written(effect, before) {
  const dropped = effect.dropped && notice("bad", "Dropped", "for a later write of this step");
  return [quiet(`${effect.verb} `), code(effect.what), before && make("div", {}, quiet("was "), code(before, { class: "quiet" })), dropped];
}

const question = (asked) =>
  notice(asked.tone, asked.verdict, make("div", {}, `${asked.task} asked “${asked.key}”: `, code(asked.payload)), quiet(asked.facts));
const gap = ({ field, message }) => notice("bad", `${field} is incomplete:`, message);
const stop = ({ kind, message }) => notice(kind === "paused" ? "warn" : "bad", kind.replaceAll("_", " "), message);

/** Who decided what in this run so far, and what had been gathered or approved by then. */
function showSummary(index) {
  const run = lineage(index, (step) => step.kind === "input");
  const writes = run.flatMap((step) => step.effects.map((effect) => ({ step: step.step, effect })));
  const isWhole = ({ effect }) => WHOLE.includes(fields.get(effect.field)?.merge);
  const decided = writes.filter((write) => isWhole(write) && write.effect.author !== "START" && !write.effect.dropped);
  const last = [...new Map(decided.map((write) => [write.effect.field, write])).values()];
  const decisions = last.filter(({ effect }) => effect.what !== "null").sort((a, b) => b.step - a.step).slice(0, 4);
  const decision = ({ step, effect }, rank) => {
    const owner = fields.get(effect.field).owner === effect.author ? ", its only writer," : "";
    const value = make("div", {}, glance(effect, { class: rank === 0 && effect.what.length < 26 ? "short" : "" }));
    return make("div", { class: "decision" }, fieldLink(effect.field), " by ", make("b", {}, effect.author), `${owner} in step ${step}`, value);
  };
  byId("decided-title").textContent = index === steps.length - 1 ? "Decided" : `Decided by step ${steps[index].step}`;
  fill("decided", steps[index].kind === "open" && steps[index].stops.slice(-1).map(stop), decisions.length ? decisions.map(decision) : quiet("Nothing yet."));

  const cleared = new Map(writes.map(({ effect }, at) => [effect.field, at, effect.clears]).filter(([, , clears]) => clears));
  const given = (write, at) => (isWhole(write) ? write.effect.author === "START" && !write.effect.clears : at > (cleared.get(write.effect.field) ?? -1));
  const evidence = ({ effect }) => row(make("b", {}, effect.author === "START" ? "input" : effect.author), fieldLink(effect.field), glance(effect));
  const inRun = new Set(run.map((step) => step.step));
  const asked = data.questions.filter((asked) => inRun.has(asked.step));
  const gathered = (decisions.length && readBy(decisions[0], writes, evidence)) || latest(writes.filter(given), 6, evidence);
  fill("evidence", gathered, steps[index].gaps.map(gap), latest(asked, 3, question, "div"));
}

/** Exactly what a decision's author read, if it declares that. Reports keep their authors. */
function readBy({ step, effect }, writes, evidence) {
  const decided = steps[indexOf(step)];
  const read = new Map(decided.reads).get(effect.node);
  if (!read) return null;
  const before = decided.base ? new Map(decided.base) : replay(indexOf(step) - 1).state;
  const rows = read.flatMap((name) => {
    const earlier = writes.filter((write) => write.effect.field === name && write.step < step);
    const opened = earlier.findLastIndex((write) => write.effect.clears);
    if (fields.get(name)?.merge === "reports" && opened >= 0) return earlier.slice(opened + 1).map(evidence);
    return [row(quiet("read"), fieldLink(name), code(flat(before.get(name))))];
  });
  return rows.length ? make("table", {}, rows) : quiet("It read nothing.");
}

function call({ title, writes }) {
  const write = ([step, author, field, what]) => row(quiet(`step ${step}`), make("b", {}, author), field, code(what));
  return make("details", {}, make("summary", {}, `Subgraph ${title}`), latest(writes, 50, write));
}

function showStep(step, replaced) {
  const route = ({ from, said, failure }) =>
    failure ? notice("bad", `${from} failed:`, failure) : make("p", {}, make("b", {}, from), ` went on to ${said || "END"}`);
  fill(
    "step",
    make("h3", {}, `Step ${step.step}: ${step.title} `, quiet(step.at ?? "")),
    step.stops.map(stop),
    data.questions.filter((asked) => asked.step === step.step).map(question),
    step.reads.map(([node, read]) => make("p", {}, make("b", {}, node), " read ", read.length ? read.flatMap((name) => [fieldLink(name), " "]) : "nothing")),
    latest(step.calls, 20, call, "div"),
    latest(step.effects, 50, (effect) => row(make("b", {}, effect.author), fieldLink(effect.field), written(effect, replaced.get(effect)))),
    latest(step.routes, 50, route, "div"),
    step.gaps.map(gap),
    step.spent && make("p", {}, `Spent ${step.spent}`),
  );
}

function showState(step, state) {
  byId("state-title").textContent = step.kind === "open" ? "State now" : `State after step ${step.step}`;
  const changed = new Set(step.effects.map((effect) => effect.field));
  const order = [...fields.keys()];
  const rows = [...state].sort(([a], [b]) => order.indexOf(a) - order.indexOf(b)).map(([name, cells]) => {
    const field = fields.get(name);
    const gathers = field && !WHOLE.includes(field.merge) && parts(cells)?.length;
    const value = gathers ? latest(parts(cells), 5, (part) => make("div", {}, code(part)), "div") : code(flat(cells));
    const line = row(fieldLink(name), quiet(field?.owner ? `owner: ${field.owner}` : (field?.merge ?? "")), value);
    line.classList.toggle("changed", changed.has(name));
    return line;
  });
  byId("state").replaceChildren(...rows);
}

function blame(name) {
  const writes = steps.flatMap((step) => step.effects.filter((effect) => effect.field === name).map((effect) => ({ step: step.step, effect })));
  const jump = (step) => link(`step ${step}`, () => (byId("blame").close(), select(indexOf(step))));
  byId("blame-title").textContent = `Every write to ${name}`;
  const rows = latest(writes, 100, ({ step, effect }) => row(jump(step), make("b", {}, effect.author), written(effect)));
  fill("blame-rows", writes.length ? rows : quiet("There is none in the steps kept."));
  byId("blame").showModal();
}

/** Draws the graph once, and returns a function that lights up a step in it. */
function drawGraph() {
  if (!data.picture) {
    fill("graph", quiet("The graph is too large to draw here; use state-cli diagram."));
    return () => {};
  }
  const { boxes, lines } = data.picture;
  const isField = (box) => ["plain", "owned", "gather", "broken_field"].includes(box.shape);
  const drawnBoxes = boxes.map((box) => {
    const { x, y, width, height, shape } = box;
    const open = () => blame(box.lines[0]);
    const onkeydown = (event) => {
      if (event.key !== "Enter" && event.key !== " ") return;
      event.preventDefault();
      open();
    };
    const button = isField(box) && !box.inner ? { role: "button", tabindex: 0, onclick: open, onkeydown } : {};
    const rx = isField(box) ? 2 : shape === "node" ? 8 : height / 2;
    const labels = box.lines.map((line, at) => make("text", { x, y: y + 16 * (at - (box.lines.length - 1) / 2) }, line));
    return make("g", { class: box.inner ? `${shape} inner` : shape, ...button }, make("rect", { x: x - width / 2, y: y - height / 2, width, height, rx }), labels);
  });
  const drawnLines = lines.map(({ line, label, points }) => make("path", { class: line, d: `M${points.join("L")}` }, label && make("title", {}, label)));
  const arrow = { id: "arrow", viewBox: "0 0 8 8", refX: 8, refY: 4, markerWidth: 9, markerHeight: 9, markerUnits: "userSpaceOnUse", orient: "auto" };
  const svg = make("svg", { role: "group", "aria-label": "The graph" }, make("marker", arrow, make("path", { d: "M0,0L8,4L0,8z" })), drawnLines, drawnBoxes);
  fill("graph", svg);
  const { x, y, width, height } = svg.getBBox();
  svg.setAttribute("viewBox", `${x - 4} ${y - 4} ${width + 8} ${height + 8}`);
  Object.assign(svg.style, { width: "100%", maxWidth: `${width + 8}px`, minWidth: `${width * 0.6}px` });

  return (step) => {
    const ran = new Set(step.nodes);
    const wrote = new Set(step.effects.map((effect) => `${effect.node}\n${effect.field}`));
    const read = new Set(step.reads.flatMap(([node, names]) => names.map((name) => `${name}\n${node}`)));
    const went = new Set(step.routes.flatMap(({ node, to }) => (to.length ? to : ["END"]).map((next) => `${node}\n${next}`)));
    boxes.forEach((box, at) => {
      const active = isField(box) ? step.effects.some((effect) => effect.field === box.lines[0]) : ran.has(box.lines[0]);
      drawnBoxes[at].classList.toggle("active", active && !box.inner);
    });
    lines.forEach(({ from, to, line }, at) => {
      const pair = `${boxes[from].lines[0]}\n${boxes[to].lines[0]}`;
      const taken = line === "always" ? step.kind !== "open" && ran.has(boxes[from].lines[0]) : ({ chosen: went, read }[line] ?? wrote).has(pair);
      drawnLines[at].classList.toggle("active", taken && !boxes[to].inner);
    });
  };
}

const light = drawGraph();
const timeline = byId("timeline");

function select(index) {
  if (!steps[index]) return;
  timeline.selectedIndex = index;
  const { state, replaced } = replay(index);
  showSummary(index);
  showStep(steps[index], replaced);
  showState(steps[index], state);
  light(steps[index]);
}

function flags(step) {
  const troubled = step.stops.some((stop) => stop.kind !== "paused") || step.routes.some((route) => route.failure);
  const marks = [troubled && "error", step.gaps.length && "incomplete", step.effects.some((effect) => effect.dropped) && "dropped write"];
  return [...marks, data.questions.some((asked) => asked.step === step.step) && "question"].filter(Boolean).map((mark) => ` [${mark}]`).join("");
}

document.title = byId("thread").textContent = data.thread;
const facts = [data.graph, data.status, data.caller && `for ${data.caller}`, data.spent && `spent ${data.spent}`];
byId("facts").textContent = [...facts, steps[0].step && `steps before ${steps[0].step} were pruned`].filter(Boolean).join(" · ");
for (const step of steps) timeline.append(make("option", {}, `${step.step}  ${step.title}${flags(step)}`));
timeline.onchange = () => select(timeline.selectedIndex);
byId("previous").onclick = () => select(timeline.selectedIndex - 1);
byId("next").onclick = () => select(timeline.selectedIndex + 1);
document.onkeydown = (event) => {
  const move = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
  if (!move || event.altKey || event.metaKey || byId("blame").open) return;
  event.preventDefault();
  select(timeline.selectedIndex + move);
};
select(steps.length - 1);
