// `@ag-ui/client`, and CopilotKit both to `/ag-ui` and through `@ag-ui/langgraph`.
const assert = require("node:assert/strict");
const { randomUUID } = require("node:crypto");
const { test } = require("node:test");
const { DATA, load, onServer, textOf, until } = require("./apps_kit.cjs");
const { demo } = require("./kit.cjs");

const { HttpAgent } = load("@ag-ui/client");
const { LangGraphAgent } = load("@ag-ui/langgraph");
const { CopilotKitCore } = load("@copilotkit/core");

const direct = (url, graph) => new HttpAgent({ url: `${url}/ag-ui/${graph}` });
const throughLangGraph = (url, graphId) => new LangGraphAgent({ deploymentUrl: url, graphId, emitInterruptOutcome: true });

function open(url, agent, hasCopilotKit) {
  const errors = [];
  const kit = new CopilotKitCore({ agents__unsafe_dev_only: { default: agent }, properties: { plan: "pro" } });
  kit.subscribe({ onError: ({ error }) => errors.push(error.message) });
  agent.subscribe({ onRunErrorEvent: ({ event }) => errors.push(event.message) });
  const start = (options) => (hasCopilotKit ? kit.runAgent({ agent, ...options }) : agent.runAgent(options));
  const run = async (options) => {
    await start(options);
    assert.deepEqual(errors, []);
  };
  const type = (content) => agent.addMessage({ id: randomUUID(), role: "user", content });
  const say = (content) => (type(content), run());
  return { agent, kit, start, run, type, say, server: onServer(url, () => agent.threadId) };
}

for (const [name, connect, hasCopilotKit] of [["@ag-ui/client", direct, false], ["CopilotKit", direct, true], ["CopilotKit through @ag-ui/langgraph", throughLangGraph, true]]) {
  test(`${name} chats, attaches, regenerates, edits and stops`, async (t) => {
    const { url } = await demo(t);
    const { agent, start, run, type, say, server } = open(url, connect(url, "echo"), hasCopilotKit);
    const file = (type, mimeType) => ({ type, source: { type: "data", value: DATA, mimeType } });
    const files = [file("image", "image/png"), file("document", "application/pdf")];
    await say([{ type: "text", text: "one" }, ...files]);
    await say("two");
    assert.deepEqual(agent.messages.map(textOf), ["one", "you said: one", "two", "you said: two"]);
    assert.deepEqual(agent.messages[0].content.slice(1).map(({ type, source }) => ({ type, source })), files);

    // `@ag-ui/langgraph` passes on only the messages that the thread lacks, so it has no way to take one back.
    if (connect === direct) {
      agent.setMessages(agent.messages.slice(0, 1));
      await run();
      assert.deepEqual(await server.texts(), ["one", "you said: one"]);
      agent.setMessages([]);
      await say("uno");
      assert.deepEqual(await server.texts(), ["uno", "you said: uno"]);
    }

    type("slowly");
    const running = start().catch(() => {});
    await until(() => textOf(agent.messages.at(-1)).startsWith("you "));
    agent.abortRun();
    await Promise.all([running, server.hasStopped()]);
    assert.equal((await server.texts()).at(-1), "slowly");
  });

  test(`${name} approves, edits and rejects`, async (t) => {
    const { url } = await demo(t);
    const { agent, run, say, server } = open(url, connect(url, "agent"), hasCopilotKit);
    let asked;
    agent.subscribe({
      onRunFinishedEvent: ({ event }) => void (asked = event.outcome?.interrupts?.[0] ?? asked),
    });
    const answers = [{ approved: true }, { approved: true, editedArgs: { amount: 25 } }, { approved: false, reason: "no" }, undefined];
    for (const answer of answers) {
      await say("refund 40");
      // `@ag-ui/langgraph` passes on a lone answer without its id.
      const payload = connect === direct ? answer : { [asked.id]: answer };
      await run({ resume: [answer ? { interruptId: asked.id, status: "resolved", payload } : { interruptId: asked.id, status: "cancelled" }] });
    }
    assert.deepEqual(await server.results(), ["paid 40", "paid 25", "A reviewer rejected this call: no", "A reviewer rejected this call: it was cancelled"]);
    assert.deepEqual(agent.messages.map(textOf), await server.texts());
  });

  if (hasCopilotKit) {
    test(`${name} runs a tool of the page`, async (t) => {
      const { url } = await demo(t);
      const { kit, say, server } = open(url, connect(url, "agent"), true);
      kit.addTool({ name: "paint", description: "Paints the page.", handler: async () => "painted" });
      kit.addContext({ description: "colour", value: "red" });
      await say("paint");
      assert.deepEqual(await server.texts(), ["paint", "", "painted", "Here is what happened: painted"]);
    });
  }
}
