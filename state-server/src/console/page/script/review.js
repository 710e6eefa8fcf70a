// Talks to the server, and lets a reviewer answer a question.

/** How long the server has to answer, in milliseconds. */
const ANSWER_WITHIN = 20_000;

class Refused extends Error {
  /**
   * @param {number} status
   * @param {string} detail
   */
  constructor(status, detail) {
    super(detail);
    this.status = status;
  }
}

/**
 * A GET or, with a body, a POST. The path is relative, since the server may be mounted anywhere.
 * @param {string} path
 * @param {string} [body]
 */
async function ask(path, body) {
  const token = sessionStorage.getItem("token");
  const headers = { "content-type": "application/json", ...(token && { authorization: `Bearer ${token}` }) };
  const sent = fetch(`console/api/${path}`, { method: body ? "POST" : "GET", headers, body, cache: "no-store", signal: AbortSignal.timeout(ANSWER_WITHIN) });
  const response = await sent.catch(() => Promise.reject(new Error("The server does not answer.")));
  const reply = await response.json().catch(() => undefined);
  if (response.ok && reply) return reply;
  // A proxy's own page says nothing of what the server has done.
  if (response.status !== 401 && !reply?.detail) throw new Error(`No reply of the server's came through, only the status ${response.status}.`);
  throw new Refused(response.status, reply?.detail ?? "The token was refused.");
}

/** @param {string} thread */
const threadPath = (thread) => `threads/${encodeURIComponent(thread)}`;

/** @param {unknown} error */
const messageOf = (error) => (error instanceof Error ? error.message : String(error));

/** @param {Evidence} evidence */
function evidenceView({ caller, fields }) {
  const rows = fields.map(([name, value]) => row(name, valueView(value, !!value.items)));
  return [caller && make("p", {}, "The run was started by ", bold(caller), "."), rows.length && [make("h2", {}, "Evidence"), make("table", {}, rows)]];
}

/**
 * It always answers the call that it first showed, under that digest. The server judges whether that still holds.
 * @param {Question} asked
 * @param {boolean} isInInbox
 * @returns {Card}
 */
function reviewCard(asked, isInInbox) {
  const [head, others, evidence, news] = [make("div", {}), make("div", {}), make("div", {}), make("div", { role: "status", tabindex: -1 })];
  const reason = /** @type {HTMLInputElement} */ (make("input", { placeholder: "Reason, to reject", "aria-label": "Reason" }));
  const label = asked.expects ? "Your answer, as JSON" : "The call, as JSON";
  const draft = /** @type {HTMLTextAreaElement} */ (make("textarea", { rows: asked.expects ? 2 : 8, "aria-label": label, placeholder: label, spellcheck: "false" }));
  let [shown, hasAnswered] = ["", false];

  /** @param {Question} now */
  const update = (now) => {
    if (shown === JSON.stringify(now)) return;
    shown = JSON.stringify(now);
    head.replaceChildren(...nodesOf(questionHead({ ...now, pretty: asked.pretty })));
    const edits = now.edits.map(([by, call]) => [make("p", {}, bold(by), " has approved this edit:"), make("pre", {}, call), steadyButton("Approve this edit", () => sendJson("edit", call))]);
    others.replaceChildren(...nodesOf(edits));
    if (!now.pending) news.replaceChildren(notice(now.tone, hasAnswered ? "Done:" : "No longer waiting:", now.verdict));
    else if (hasAnswered) news.replaceChildren(notice("warn", "Still waiting:", now.reopened ?? `it needs ${now.needs}`));
    // The buttons leave their room behind, or the next card's would come up under the pointer.
    controls.classList.toggle("spent", !now.pending);
  };

  /** @param {string} decision the JSON of what follows the digest */
  const send = async (decision) => {
    controls.toggleAttribute("disabled", true);
    try {
      const now = await ask(`${threadPath(asked.thread)}/answers`, `{"${asked.id}":{"digest":"${asked.digest}",${decision}}}`);
      [shown, hasAnswered] = ["", true];
      update(now);
    } catch (error) {
      news.replaceChildren(notice("bad", error instanceof Refused ? "Not stored:" : "It may not have been stored:", messageOf(error)));
    }
    controls.toggleAttribute("disabled", false);
    news.focus({ preventScroll: true });
  };

  /**
   * The text goes as it was typed, since parsing it here would round a large integer.
   * @type {(key: string, text: string) => unknown}
   */
  const sendJson = (key, text) => {
    try {
      JSON.parse(text);
    } catch (error) {
      return news.replaceChildren(notice("bad", "That is not JSON:", `${messageOf(error)}. Text needs its quotes.`));
    }
    return send(`"${key}":${text}`);
  };

  const reject = () => send(`"approve":false,"reason":${JSON.stringify(reason.value.trim() || null)}`);
  // Approve is taken away during an edit, so that it cannot be mistaken for approving that.
  const toggleEdit = () => {
    choices.toggleAttribute("hidden");
    editor.toggleAttribute("hidden");
    draft.value = asked.pretty ?? "";
    draft.focus();
  };
  // They are on one line, so that nothing which moves the card up or down puts one in the place of another.
  const buttons = [steadyButton("Approve", () => send('"approve":true'), "approve"), asked.takesEdits && steadyButton("Edit", toggleEdit), steadyButton("Reject", reject, "reject")];
  const choices = make("div", {}, make("div", { class: "choices" }, buttons), reason);
  const confirm = asked.expects ? steadyButton("Answer", () => sendJson("value", draft.value), "approve") : [steadyButton("Approve with this edit", () => sendJson("edit", draft.value), "approve"), steadyButton("Cancel", toggleEdit)];
  const editor = make("div", asked.expects ? {} : { hidden: "" }, draft, make("div", { class: "choices" }, confirm));
  // The edits of others come last, so that one which arrives cannot move a button under the pointer.
  const controls = make("fieldset", {}, !asked.expects && choices, editor, others);

  /** Nothing can be answered before its evidence is on show. */
  const loadEvidence = async () => {
    controls.toggleAttribute("disabled", true);
    try {
      evidence.replaceChildren(...nodesOf(evidenceView(await ask(`${threadPath(asked.thread)}/questions/${asked.id}`))));
      controls.toggleAttribute("disabled", false);
    } catch (error) {
      evidence.replaceChildren(notice("bad", "No evidence:", messageOf(error), " ", link("Try again", loadEvidence)));
    }
  };

  update(asked);
  if (isInInbox) loadEvidence();
  const where = isInInbox && make("p", {}, "Thread ", make("a", { href: hashWith({ thread: asked.thread }, new URLSearchParams()) }, asked.threadName));
  const commands = asked.commands.length && make("details", isInInbox ? {} : { open: "" }, make("summary", { class: "quiet" }, "From a terminal"), questionCommands(asked));
  const element = make("section", { class: "question" }, where, head, evidence, controls, news, commands);
  return { element, update };
}

/** Cards that stay where they are, so that a click never lands on another question. */
class Cards {
  /**
   * @param {Element} parent
   * @param {boolean} isInbox
   */
  constructor(parent, isInbox) {
    this.parent = parent;
    this.isInbox = isInbox;
    /** @type {Map<string, { card: Card, asked: Question }>} */
    this.shown = new Map();
  }

  /** @param {Question[]} questions */
  update(questions) {
    for (const asked of questions) {
      const key = `${asked.id} ${asked.thread}`;
      const card = this.shown.get(key)?.card ?? (asked.pending ? reviewCard(asked, this.isInbox) : undefined);
      if (!card) continue;
      if (!this.shown.has(key)) this.parent.append(card.element);
      card.update(asked);
      this.shown.set(key, { card, asked });
    }
  }
}
