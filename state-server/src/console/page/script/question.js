// A question: in a line as part of the history, and as a card while it waits.

/** @param {Question} asked */
const questionLine = (asked) =>
  notice(asked.tone, asked.verdict, make("div", {}, `${asked.asker} asked “${asked.key}”: `, code(asked.payload)), quiet([asked.facts, asked.reopened].filter(Boolean).join(", ")));

/** @param {number} time */
function age(time) {
  const seconds = Math.max(0, (Date.now() - time) / 1000);
  /** @type {[Intl.RelativeTimeFormatUnit, number][]} */
  const units = [["day", 86400], ["hour", 3600], ["minute", 60]];
  const [unit, size] = units.find(([, size]) => seconds >= size) ?? ["second", 1];
  return new Intl.RelativeTimeFormat("en").format(-Math.floor(seconds / size), unit);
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

/**
 * What is asked. The call is never cut, since an approval covers all of it.
 * @param {Question} asked
 */
const questionHead = (asked) => [
  make("h3", {}, asked.expects ? `${asked.asker} asks “${asked.key}”` : `${asked.asker} wants approval for “${asked.key}”`),
  make("p", { class: "quiet" }, make("time", { "data-at": asked.askedAt }, age(asked.askedAt)), `, in step ${asked.step}`, asked.expects && ` · wants a ${asked.expects}`, asked.facts && ` · ${asked.facts}`),
  asked.reopened && notice("warn", "Asked again:", asked.reopened),
  asked.untrusted && notice("warn", "Rests on what an outsider wrote:", asked.untrusted),
  make("pre", { class: "call" }, asked.pretty ?? asked.payload),
  asked.needs && notice("warn", "Needs", asked.needs),
];

/** @param {Question} asked */
const questionCommands = (asked) => [make("p", { class: "quiet" }, `Question ${asked.id}, digest ${asked.digest}`), asked.commands.map(commandView)];
