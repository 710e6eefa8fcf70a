// A thread in the console, which is followed as it runs.

/**
 * What has been typed and not sent, by the thread or the graph that it is for.
 * @type {Map<string, string>}
 */
const unsent = new Map();

/**
 * @param {string} to
 * @param {string} verb
 * @param {(text: string, key: string) => Promise<unknown>} send
 * @param {Child} [more]
 */
function chatBox(to, verb, send, more) {
  /** @param {KeyboardEvent} event */
  const onkeydown = (event) => {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    form.requestSubmit();
  };
  const text = /** @type {HTMLTextAreaElement} */ (make("textarea", { rows: 2, required: "", onkeydown, oninput: () => unsent.set(to, text.value) }, unsent.get(to)));
  const form = actionForm(verb, [make("label", { class: "field" }, make("span", { class: "name" }, "Message"), text), more], async (key) => {
    await send(text.value, key);
    text.value = "";
    unsent.delete(to);
  });
  return form;
}

/**
 * The thread with what is new in it. A graph that has not changed stays the same object, and is not drawn again.
 * @type {(thread: Thread | undefined, news: Thread) => Thread}
 */
function withNews(thread, news) {
  const changed = Object.entries(news.graphs).filter(([key, graph]) => !isSameJson(thread?.graphs[key], graph));
  return { ...news, graphs: { ...thread?.graphs, ...Object.fromEntries(changed) }, steps: [...(thread?.steps ?? []), ...news.steps] };
}

/**
 * @param {string} id
 * @returns {Page}
 */
function threadPage(id) {
  const [cards, live] = [new Cards(byId("waiting"), false), new Live(id)];
  let [thread, shown] = [/** @type {Thread | undefined} */ (undefined), ""];
  // A message must not close a question that its sender has not seen.
  const chat = chatBox(`thread ${id}`, "Send", async (text, key) => {
    await request(`${threadPath(id)}/runs`, { assistant_id: thread?.hosted, input: { [thread?.conversation ?? ""]: [text] }, multitask_strategy: "reject" }, key);
    follow();
    lookNow();
  });
  ["waiting", "chat"].forEach((part) => byId(part).replaceChildren());
  tools.forRun = (run) => thread && runButtons(id, thread, run);
  tools.forStep = (step) => thread && stepButtons(id, thread, step);

  /** @type {Page["look"]} */
  const look = async (isCurrent) => {
    const last = thread?.steps.at(-1);
    /** @type {Thread} */
    let news = await ask(`${threadPath(id)}?from=${last ? last.step + 1 : 0}`);
    if (last && news.edition !== thread?.edition) [thread, news] = [undefined, await ask(threadPath(id))];
    if (!isCurrent()) return;
    const standing = JSON.stringify({ ...news, steps: null, graphs: null });
    if (!thread || standing !== shown || news.steps.length) {
      [thread, shown] = [withNews(thread, news), standing];
      cards.update(thread.questions);
      showThread(thread);
      if (thread.conversation && thread.may?.run && !chat.isConnected) byId("chat").append(chat);
    }
    live.update(thread);
  };
  const leave = () => {
    live.close();
    byId("live").hidden = true;
    hideThread();
  };
  return { look, leave };
}
