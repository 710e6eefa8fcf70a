// Lets a reviewer answer a question.

/**
 * What has been typed as a reason, by the question's id. It is the same in the inbox and on the thread's page.
 * @type {Map<string, string>}
 */
const reasons = new Map();

/** @param {Question} asked */
const questionPath = (asked) => `${threadPath(asked.thread)}/questions/${asked.id}`;

/** @param {Question} asked */
const threadLink = (asked) => make("a", { class: "id", href: hashOf({ thread: asked.thread }) }, asked.threadName);

/** @param {Evidence} evidence */
function evidenceView({ caller, fields, earlier }) {
  const made = earlier.map((asked) => notice("warn", "Earlier on this thread:", clipped(`${asked.subject.tool ?? asked.key} ${subjectLine(asked.edited ?? asked.subject)}`, "span"), " ", badge(asked.outcome.tone, asked.outcome.word)));
  const rows = fields.map(([name, value]) => row(name, valueView(value, !!value.items)));
  return [make("h2", {}, "Evidence"), rows.length ? make("table", { class: fields.every(([, value]) => value.text) ? "pairs" : "" }, rows) : make("p", {}, quiet("It read nothing that you may see.")), made, caller && make("p", { class: "quiet" }, `The run was started by ${caller}.`)];
}

/**
 * The buttons and fields that answer a question.
 * @param {Question} asked
 * @param {(decision: () => object) => void} send
 */
function answerControls(asked, send) {
  const reason = /** @type {HTMLInputElement} */ (make("input", { class: "reason", placeholder: `Reason, to ${asked.expects ? "decline" : "reject"}`, "aria-label": "Reason", oninput: () => reasons.set(asked.id, reason.value) }));
  const { schema, start, tool } = asked.form ?? {};
  const newForm = () => formFor(schema, asked.expects ? "Your answer" : (asked.subject.tool ?? ""), start && parseExactly(start));
  let form = newForm();
  const [fields, edits] = [make("div", {}, form.element), make("div", {})];
  // Approve is taken away during an edit, so that it cannot be mistaken for approving that.
  const toggleEdit = () => {
    form = newForm();
    fields.replaceChildren(form.element);
    [choices, editor].forEach((part) => part.toggleAttribute("hidden"));
    /** @type {HTMLElement | null} */ (element.querySelector(editor.hasAttribute("hidden") ? ".edit" : ".field input, .field select, .field textarea, .switch input"))?.focus();
  };
  const edited = () => ({ edit: tool === undefined ? form.read() : { tool, arguments: form.read() } });
  const yes = asked.expects
    ? [steadyButton("Answer", () => send(() => ({ value: form.read() })), "approve")]
    : [steadyButton("Approve", () => send(() => ({ approve: true })), "approve"), ...(asked.form ? [steadyButton("Edit", toggleEdit, "edit")] : [])];
  const no = steadyButton(asked.expects ? "Decline" : "Reject", () => send(() => ({ approve: false, reason: reason.value.trim() || null })), "reject");
  // They are on one line, so that nothing which moves the card up or down puts one in the place of another.
  const choices = make("div", {}, asked.expects && fields, make("div", { class: "choices" }, yes, no), reason);
  const editor = make("div", { hidden: "" }, !asked.expects && [fields, make("div", { class: "choices" }, steadyButton("Approve with this edit", () => send(edited), "approve"), steadyButton("Cancel", toggleEdit))]);
  // The edits of others come last, so that one which arrives cannot move a button under the pointer.
  const element = make("fieldset", {}, choices, editor, edits);

  /** @param {Question} now */
  const update = (now) => {
    const [cannotApprove, cannotReject] = now.objections ?? [];
    yes.forEach((button) => button.classList.toggle("spent", !!cannotApprove));
    [no, reason].forEach((part) => part.classList.toggle("spent", !!cannotReject));
    element.classList.toggle("spent", !now.pending || !!cannotReject);
    /** @type {(edit: Question["edits"][0]) => Child} */
    const editView = ({ by, json, subject }) => [make("p", {}, bold(by), " has approved this edit:"), subjectView(subject), make("div", { class: "choices" }, steadyButton("Approve this edit", () => send(() => ({ edit: parseExactly(json) }))))];
    edits.replaceChildren(...nodesOf(now.edits.map(editView)));
  };
  const recall = () => {
    if (reason.value !== (reasons.get(asked.id) ?? "")) reason.value = reasons.get(asked.id) ?? "";
  };
  return { element, update, recall };
}

/**
 * It always answers the call that it first showed, under that digest. The server judges whether that still holds.
 * @param {Question} asked
 * @param {boolean} isInInbox
 * @returns {Card}
 */
function reviewCard(asked, isInInbox) {
  const [head, evidence, news] = [make("div", {}), make("div", {}), /** @type {HTMLElement} */ (make("div", { role: "status", tabindex: -1 }))];
  let [shown, hasAnswered] = ["", false];

  /** @param {Question} now */
  const update = (now) => {
    controls.recall();
    if (shown === JSON.stringify(now)) return;
    shown = JSON.stringify(now);
    if (now.pending) fill(head, questionHead(now, isInInbox && threadLink(asked)));
    controls.update(now);
    const objection = now.objections?.[0];
    if (!now.pending) fill(news, notice(now.outcome.tone, hasAnswered ? "Your answer:" : "No longer waiting:", now.verdict, editLine(now), make("div", {}, outcomeView(now))));
    else if (hasAnswered && now.reopened !== asked.reopened) fill(news, notice("bad", "Not accepted:", now.reopened));
    else if (hasAnswered) fill(news, notice("info", "Stored, and still waiting:", `it needs ${now.needs}`));
    else fill(news, objection && notice("plain", now.objections?.[1] ? "Not yours to answer:" : "Not yours to approve:", objection));
  };

  const controls = answerControls(asked, (decision) =>
    attempt(controls.element, news, async () => {
      const now = await ask(`${threadPath(asked.thread)}/answers`, { [asked.id]: { digest: asked.digest, ...decision() } });
      [shown, hasAnswered] = ["", true];
      update(now);
      news.focus({ preventScroll: true });
    }),
  );

  /** Nothing can be answered before its evidence is on show. */
  const loadEvidence = async () => {
    controls.element.toggleAttribute("disabled", true);
    try {
      fill(evidence, evidenceView(await ask(questionPath(asked))));
      controls.element.toggleAttribute("disabled", false);
    } catch (error) {
      fill(evidence, notice("bad", "No evidence:", messageOf(error), " ", link("Try again", loadEvidence)));
    }
  };

  update(asked);
  loadEvidence();
  const commands = asked.commands.length && make("details", isInInbox ? {} : { open: "" }, make("summary", { class: "quiet" }, "From a terminal"), questionCommands(asked));
  const body = make("div", { class: "halves" }, make("div", {}, subjectView(asked.subject)), evidence);
  return { element: make("section", { class: "question" }, head, body, make("div", { class: "answer" }, controls.element, news), commands), update };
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
