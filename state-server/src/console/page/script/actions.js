// What an operator does to a run: retry it, continue it, cancel it, or send it a signal.

/**
 * Asks before it acts, in a dialog that says what will happen.
 * @type {(title: string, verb: string, body: Child, act: (key: string) => Promise<unknown>, style?: string) => void}
 */
function confirmThen(title, verb, body, act, style) {
  /** @param {string} key */
  const done = async (key) => {
    await act(key);
    dialog.close();
    follow();
    lookNow();
  };
  const form = actionForm(verb, body, done, style);
  // Escape must not throw away what has been typed. The button that closes still does.
  form.oninput = () => dialog.setAttribute("closedby", "none");
  showDialog(title, form);
}

/**
 * @param {string} id
 * @param {Thread} thread
 * @param {Run} run
 */
function runButtons(id, { may, hosted }, run) {
  const [path, which] = [`${threadPath(id)}/runs/${run.id}`, make("p", { class: "quiet" }, "The run that was submitted ", localTime(run.submitted))];
  const resume = () => confirmThen(`${run.resume} this run?`, `${run.resume} the run`, [which, make("p", {}, "Finished tasks do not run again. An approved call keeps its idempotency key.")], () => ask(`${path}/resume`, { updated: run.updated }));
  const cancel = () => confirmThen("Cancel this run?", "Cancel the run", [which, make("p", {}, "Its questions close, and it cannot be resumed. What it has committed stays, and calls that it has made are not undone.")], () => ask(`${path}/cancel`, {}), "reject");
  /** @param {string} name */
  const signal = (name) => {
    const value = formFor({}, "Value");
    confirmThen(`Send the signal “${name}”`, "Send the signal", value.element, async () => ask(`${path}/signal`, { name, updated: run.updated, value: value.read() }));
  };
  const buttons = [
    may?.run && run.resume && (hosted || !run.isDirect) && steadyButton(run.resume, resume),
    may?.signal && run.signals.map((name) => steadyButton(`Signal ${name}`, () => signal(name))),
    may?.cancel && !run.isOver && !(run.isDirect && run.standing.state === "running") && steadyButton("Cancel", cancel),
  ];
  // The buttons are made again when the run changes, so that they act on the run as it is shown.
  return nodesOf(buttons).length && make("div", { class: "actions", "data-run": `${run.id} ${run.updated}` }, buttons);
}
