// Finds a text in all that the page can show of a thread.

/**
 * @param {Step} step
 * @returns {string[]}
 */
function linesOf(step) {
  const given = (step.base ?? []).flatMap(([field, value]) => (partsOf(value)?.map(itemText) ?? [flat(value)]).map((part) => `${field} ${part}`));
  return [
    `Step ${step.step}: ${step.title}`,
    ...step.effects.map((effect) => `${effect.author} ${effect.field} ${saidIn(effect) ? itemText(saidIn(effect) ?? "") : `${effect.verb} ${effect.what}`}`),
    ...step.stops.map(({ kind, message }) => `${kind.replaceAll("_", " ")} ${message}`),
    ...step.reads.map(([node, fields]) => `${node} read ${fields.join(" ") || "nothing"}`),
    ...step.routes.map(({ from, said, failure }) => (failure ? `${from} failed: ${failure}` : `${from} went on to ${said || "END"}`)),
    ...step.uncommitted.map((work) => `Not committed ${work.join(" ")}`),
    ...step.gaps.map(({ field, message }) => `${field} is incomplete: ${message}`),
    ...(step.spent ? [`Spent ${step.spent}`] : []),
    ...step.calls.flatMap((call) => [`Subgraph ${call.title}`, ...call.steps.flatMap(linesOf).map((line) => `in ${call.path}: ${line}`)]),
    ...given,
  ];
}

/**
 * Each line that has this text, in any case, with its step.
 * @param {Story} story
 * @param {Run[]} runs
 * @param {string} text
 */
function search({ steps, questions }, runs, text) {
  const [wanted, last] = [text.toLowerCase(), steps[steps.length - 1].step];
  /** @param {Question} asked */
  const said = (asked) => [asked.asker, asked.key, asked.payload, subjectLine(asked.subject), asked.edited && subjectLine(asked.edited), asked.verdict, asked.outcome.word, asked.outcome.detail, sentLine(asked), asked.reopened, asked.needs];
  const lines = [
    ...steps.flatMap((step) => linesOf(step).map((line) => ({ step: step.step, line }))),
    ...questions.map((asked) => ({ step: Math.max(steps[0].step, Math.min(asked.step, last)), line: said(asked).filter(Boolean).join(" ") })),
    ...runs.map(({ firstStep, standing }) => ({ step: Math.max(steps[0].step, firstStep ?? last), line: `${standing.state} ${standing.reason ?? ""}` })),
  ];
  return lines.filter(({ line }) => line.toLowerCase().includes(wanted));
}

function showFound() {
  const text = inputById("search").value.trim();
  const found = text && viewed?.story ? search(viewed.story, viewed.thread.runs, text) : [];
  /** @type {(hit: { step: number, line: string }) => Child} */
  const hit = ({ step, line }) => {
    const start = Math.max(0, line.toLowerCase().indexOf(text.toLowerCase()) - 80);
    return row(stepLink(step), code(`${start ? "…" : ""}${line.slice(start)}`));
  };
  byId("found").hidden = !text;
  fill("found", make("h2", {}, `${found.length} found`), some(found, 10, hit, "table", "first"));
}

byId("search").oninput = () => {
  showFound();
  byId("found").scrollIntoView({ block: "nearest" });
};
