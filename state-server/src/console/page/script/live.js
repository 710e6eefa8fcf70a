// The nodes that run, and the tokens that they write, until their step is committed.

class Live {
  /** @param {string} thread */
  constructor(thread) {
    this.thread = thread;
    /** @type {Map<string, { task: string, text: string, committed?: number }>} */
    this.drafts = new Map();
    /** @type {AbortController | undefined} */
    this.stream = undefined;
    /** @type {Thread | undefined} */
    this.shown = undefined;
  }

  /** @param {Thread} thread */
  update(thread) {
    this.shown = thread;
    const isAtWork = thread.standing.state === "running" || (thread.standing.state === "queued" && !thread.standing.until);
    if (!isAtWork || document.hidden) this.close();
    else if (!this.stream) this.read((this.stream = new AbortController()));
    this.draw();
  }

  close() {
    this.stream?.abort();
    this.stream = undefined;
    this.drafts.clear();
  }

  draw() {
    const last = this.shown?.steps.at(-1)?.step ?? -1;
    // A draft stays until its step is on the page, so that the text never disappears in between.
    for (const [id, { committed = Infinity }] of this.drafts) if (committed <= last) this.drafts.delete(id);
    const nodes = this.shown?.standing.state === "running" ? [...new Set(this.shown.open?.nodes)] : [];
    const drafts = [...this.drafts.values()].map(({ task, text }) => make("div", { class: "said" }, quiet(task), make("p", {}, text)));
    byId("live").hidden = !nodes.length && !drafts.length;
    fill("live", make("h2", {}, "Running now"), make("p", {}, nodes.map((node) => [badge("info", node), " "])), drafts);
  }

  /** @param {{ id: string, task: string, text: string, committed?: number }} news */
  take({ id, task, text, committed }) {
    if (committed === undefined) return void this.drafts.set(id, { task, text: (this.drafts.get(id)?.text ?? "") + text });
    this.drafts.forEach((draft) => (draft.committed ??= committed));
    lookNow();
  }

  /**
   * The stream always begins at its run's start. If it breaks, the page's next look opens another.
   * @param {AbortController} own
   */
  async read(own) {
    this.drafts.clear();
    try {
      const response = await fetch(`console/api/${threadPath(this.thread)}/live`, { headers: credentials(), signal: own.signal });
      const reader = response.ok ? response.body?.pipeThrough(new TextDecoderStream()).getReader() : undefined;
      for (let rest = "", chunk; (chunk = (await reader?.read())?.value) !== undefined; this.draw()) {
        const lines = (rest + chunk).split("\n");
        rest = lines.pop() ?? "";
        lines.filter((line) => line.startsWith("data:")).forEach((line) => this.take(JSON.parse(line.slice(5))));
      }
    } catch {
      // The page's own requests say what the trouble is.
    }
    if (this.stream === own) this.stream = undefined;
  }
}
