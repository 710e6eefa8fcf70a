// Who decided what in a run, and on what evidence.

/**
 * A write at a glance. An object is shown by its parts, the shortest first, since that is usually the verdict.
 * @param {Effect} effect
 * @returns {Child}
 */
function glance(effect, style = "") {
  const [said, parts] = [saidIn(effect), effect.parts];
  if (said) return itemView(said);
  if (!parts?.length || parts.length > 8) return code(effect.what, style);
  /** @type {(part: [string, string], rank: number) => Child} */
  const part = ([key, value], rank) => make("span", { class: "part" }, quiet(`${key} `), code(value, rank ? "" : "lead"), " ");
  return [effect.op.put && code(`${effect.op.put[0]}: `), [...parts].sort((a, b) => a[1].length - b[1].length).map(part)];
}

/** @param {Write} write */
const evidenceRow = ({ effect }) => row(bold(effect.author === "START" ? "input" : effect.author), fieldLink(effect.field), glance(effect));

/**
 * The last write of a node to each field that it sets. A run that sets none has ended in its last write.
 * @param {Story} story
 * @param {Write[]} writes
 */
function decisionsAmong(story, writes, hasEnded = false) {
  const byNodes = writes.filter(({ effect }) => effect.node !== "START" && !effect.dropped && !effect.clears);
  const last = new Map(byNodes.filter(({ effect }) => story.isWhole(effect.field)).map((write) => [write.effect.field, write]));
  const decisions = [...last.values()].filter(({ effect }) => effect.what !== "null").sort((a, b) => b.step - a.step);
  const reply = byNodes.findLast(({ effect }) => saidIn(effect)?.role === "assistant");
  if (reply) decisions.push(reply);
  return decisions.length || !hasEnded ? decisions : byNodes.slice(-1);
}

/**
 * @param {Story} story
 * @param {number} index
 */
function showSummary(story, index) {
  const [step, run] = [story.steps[index], story.lineage(index, (step) => step.kind === "input")];
  const isLast = index === story.steps.length - 1;
  const hasEnded = !["open", "abandon"].includes(step.kind) && (isLast || story.steps[index + 1].kind === "input");
  const writes = story.writesOf(run);
  const decisions = decisionsAmong(story, writes, hasEnded);
  /** @type {(write: Write, rank: number) => Child} */
  const decision = ({ step, effect }, rank) => {
    const owner = story.fields.get(effect.field)?.owner === effect.author ? ", its only writer," : "";
    const value = make("div", {}, glance(effect, rank === 0 && !isCutShort && effect.what.length < 26 ? "short" : ""));
    return make("div", { class: "decision" }, fieldLink(effect.field), " by ", bold(effect.author), `${owner} in step ${step}`, value);
  };
  /** @type {(write: Write) => Child} */
  const drop = ({ step, effect }) => notice("bad", "Dropped", `in step ${step}: what ${effect.author} wrote to ${effect.field}, `, code(effect.what));
  const isCutShort = step.kind === "abandon";
  byId("decided-title").textContent = isCutShort ? "Written before it ended" : isLast ? "Result" : `Result by step ${step.step}`;
  fill(
    "decided",
    isCutShort && notice("warn", "Not finished:", "this run was ended early, so nothing here is its decision."),
    step.kind === "open" && [step.stops.slice(-1).map((stop) => stopView(stop, step)), uncommittedView(step)],
    decisions.length ? some(decisions, 4, decision, "div", "first") : quiet(!hasEnded ? "Nothing yet." : run[0] === story.steps[0] && run[0].step ? "What this run wrote was pruned or erased. The state is below." : "This run wrote nothing."),
    some(writes.filter(({ effect }) => effect.dropped), 3, drop, "div"),
  );

  const cleared = new Map(writes.flatMap(({ effect }, at) => (effect.clears ? [[effect.field, at]] : [])));
  // An edit takes the place of what was given before it.
  const edits = new Map(story.writesOf(run.filter(({ kind }) => kind === "edit")).map(({ effect }) => [effect.field, effect]));
  /** @type {(write: Write, at: number) => boolean} */
  const isGiven = (write, at) => {
    const { field, node, clears } = write.effect;
    if (story.isWhole(field) && edits.has(field)) return edits.get(field) === write.effect;
    return story.isWhole(field) ? node === "START" && !clears : at > (cleared.get(field) ?? -1) && !decisions.includes(write);
  };
  const inRun = new Set(run.map((step) => step.step));
  // A prune takes steps and leaves questions, so those from before it may be this run's too.
  const wasPruned = run[0].kind !== "input";
  const asked = story.questions.filter((asked) => inRun.has(asked.step) || (wasPruned && asked.step < story.steps[0].step));
  const gathered = (decisions.length && readBy(story, decisions[0], writes)) || some(writes.filter(isGiven), 6, evidenceRow);
  fill("evidence", gathered, step.gaps.map(gapView), some(asked, 3, questionLine, "div"));
}

/**
 * Exactly what a decision's author read, if it declares that. Reports keep their authors.
 * @param {Story} story
 * @param {Write} decision
 * @param {Write[]} writes
 */
function readBy(story, { step, effect }, writes) {
  const decided = story.steps[story.indexOf(step)];
  const read = new Map(decided.reads).get(effect.node);
  if (!read) return null;
  /** @type {Map<string, Cells>} */
  const before = decided.base ? new Map(decided.base) : story.replay(story.indexOf(step) - 1).state;
  const rows = read.flatMap((name) => {
    const earlier = writes.filter((write) => write.effect.field === name && write.step < step);
    const opened = earlier.findLastIndex((write) => write.effect.clears);
    if (story.fields.get(name)?.merge === "reports" && opened >= 0) return earlier.slice(opened + 1).map(evidenceRow);
    return [row(quiet("read"), fieldLink(name), valueView(before.get(name), !story.isWhole(name)))];
  });
  return rows.length ? make("table", {}, rows) : quiet("It read nothing.");
}
