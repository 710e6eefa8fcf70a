// A question: in a line as part of the history, and as a card while it waits.

/** @param {Plain} value */
const plainView = ({ text, json }) => (text === undefined ? make("code", {}, json) : make("span", { class: "words" }, text));

/**
 * A call as a tool with named arguments. It is never cut, since an approval covers all of it.
 * @param {Subject} subject
 */
function subjectView({ tool, values, notes }) {
  const rows = values.map(([name, value]) => (name ? row(name, plainView(value)) : row(plainView(value))));
  const noted = notes?.map(([name, note]) => notice(name === "preview" ? "info" : "warn", `${name[0]?.toUpperCase() ?? ""}${name.slice(1)}:`, plainView(note)));
  return make("div", { class: "call" }, tool && make("div", {}, quiet("Call "), bold(tool)), make("table", { class: "pairs" }, rows), noted);
}

/** @param {Subject} subject */
const subjectLine = ({ values }) => values.map(([name, { text, json }]) => `${name && `${name}: `}${text ?? json}`).join(", ");

/** @param {Question} asked */
const sentLine = ({ sent }) => sent && `sent ${sent.count === 1 ? "once" : `${sent.count} times`} under the key ${sent.key}`;

/** @param {Question} asked */
const editLine = ({ edited }) => edited && make("div", {}, "Edited to ", clipped(subjectLine(edited), "b"));

/** @type {(asked: Question) => Child} */
const outcomeView = (asked) => [badge(asked.outcome.tone, asked.outcome.word), " ", clipped(asked.outcome.detail || (asked.reopened ?? ""), "span"), asked.sent && make("div", { class: "quiet" }, sentLine(asked))];

/** @param {Question} asked */
function questionLine(asked) {
  const what = make("div", {}, `${asked.asker} asked “${asked.key}”: `, code(asked.payload));
  return notice(asked.outcome.tone, asked.verdict, quiet(asked.answeredAt && localTime(asked.answeredAt)), what, editLine(asked), outcomeView(asked));
}

/** @param {[string, string]} command */
function commandView([label, line]) {
  const shown = make("pre", { class: "command" }, line);
  // A page that may not write to the clipboard leaves the line selected.
  const copy = async () => {
    getSelection()?.selectAllChildren(shown);
    await navigator.clipboard?.writeText(line).catch(() => {});
  };
  return make("div", {}, quiet(`${label} `), link("copy", copy), shown);
}

/** @type {(asked: Question, where?: Child) => Child} */
function questionHead(asked, where) {
  const when = [make("span", { "data-since": asked.askedAt }, age(asked.askedAt)), ", ", localTime(asked.askedAt)];
  return [
    make("h3", {}, asked.expects ? `${asked.asker} asks “${asked.key}”` : `${asked.asker} wants approval for “${asked.key}”`),
    make("p", { class: "quiet" }, dotted([when, asked.graph, where, asked.expiresAt && ["expires ", localTime(asked.expiresAt)]])),
    asked.reopened && notice("warn", "Asked again:", asked.reopened),
    asked.untrusted && notice("warn", "Rests on what an outsider wrote:", asked.untrusted),
    asked.needs && notice("info", "Needs", asked.needs),
  ];
}

/** @param {Question} asked */
const questionCommands = (asked) => [make("p", { class: "quiet" }, `Question ${asked.id}, digest ${asked.digest}`), asked.commands.map(commandView)];
