// agent-chat-ui, agent-inbox and assistant-ui. The first two are no packages, so these make their calls on the SDK that each has.
const assert = require("node:assert/strict");
const { randomUUID } = require("node:crypto");
const { test } = require("node:test");
const { DATA, load, mount, onServer, textOf, until } = require("./apps_kit.cjs");
const { demo, says } = require("./kit.cjs");

async function chatUi(t, url, assistantId) {
  let thread;
  const { useStream } = load("chat-ui-sdk/react");
  const page = await mount(t, () => {
    const [threadId, onThreadId] = load("react").useState(null);
    thread = threadId;
    return useStream({ apiUrl: url, apiKey: "", assistantId, fetchStateHistory: true, threadId, onThreadId });
  });
  const start = (input, options) => page.now.submit(input, { streamMode: ["values"], streamSubgraphs: true, streamResumable: true, ...options });
  const submit = async (input, options) => {
    const before = page.now.history.at(-1)?.checkpoint.checkpoint_id;
    await start(input, options);
    await until(() => page.now.error || (!page.now.isLoading && page.now.history.at(-1)?.checkpoint.checkpoint_id !== before));
    assert.ifError(page.now.error);
  };
  const typed = (text, ...files) => ({ id: randomUUID(), type: "human", content: [{ type: "text", text }, ...files] });
  const before = (at) => page.now.getMessagesMetadata(page.now.messages[at]).firstSeenState.parent_checkpoint;
  return { page, start, submit, typed, before, server: onServer(url, () => thread) };
}

test("agent-chat-ui chats, attaches, regenerates and edits", async (t) => {
  const { url } = await demo(t);
  assert.ok((await fetch(`${url}/info`)).ok);
  const { page, submit, typed, before, server } = await chatUi(t, url, "echo");
  const image = { type: "image", mimeType: "image/png", data: DATA, metadata: { name: "a.png" } };
  const pdf = { type: "file", mimeType: "application/pdf", data: DATA, metadata: { filename: "a.pdf" } };
  await submit({ messages: [typed("one", image, pdf)], context: { artifact: "open" } });
  assert.deepEqual(page.now.messages[0].content.slice(1).map(({ type, mimeType, data }) => [type, mimeType, data]), [["image", "image/png", DATA], ["file", "application/pdf", DATA]]);
  await submit({ messages: [typed("two")] });

  const first = page.now.messages[3].id;
  await submit(undefined, { checkpoint: before(3) });
  assert.deepEqual(page.now.messages.map(textOf), ["one", "you said: one", "two", "you said: two"]);
  assert.notEqual(page.now.messages[3].id, first);
  await submit({ messages: [{ type: "human", content: "uno" }] }, { checkpoint: before(0) });
  assert.deepEqual(await server.texts(), ["uno", "you said: uno"]);
  assert.deepEqual(page.now.messages.map(textOf), await server.texts());
});

test("agent-chat-ui approves, edits, rejects, resolves, and types on", async (t) => {
  const { page, submit, typed, server } = await chatUi(t, (await demo(t)).url, "agent");
  const decisions = [{ type: "approve" }, { type: "edit", edited_action: { name: "refund", args: { amount: "25" } } }, { type: "reject", message: "no" }];
  for (const decision of decisions) {
    await submit({ messages: [typed("refund 40")] });
    assert.deepEqual(page.now.interrupt.value.action_requests[0].args, { amount: 40 });
    await submit({}, { command: { resume: { decisions: [decision] } } });
  }
  assert.deepEqual(await server.results(), ["paid 40", "paid 25", "A reviewer rejected this call: no"]);

  await submit({ messages: [typed("refund 50")] });
  const { id, name } = page.now.messages.at(-1).tool_calls[0];
  const madeUp = { type: "tool", id: `do-not-render-${randomUUID()}`, tool_call_id: id, name, content: "Successfully handled tool call." };
  await submit({ messages: [madeUp, typed("make it 60")] });
  await submit({}, { command: { goto: "__end__" } });
  assert.equal(await server.status(), "idle");
  assert.doesNotMatch((await server.results()).slice(3).join(), /Successfully|paid/);
});

test("agent-inbox lists, accepts, edits, responds, ignores and resolves", async (t) => {
  const { url } = await demo(t);
  const api = new (load("inbox-sdk").Client)({ apiUrl: url, apiKey: null });
  const answers = [
    [{ type: "accept", args: { action: "refund", args: { amount: "40" } } }, /paid 40/],
    [{ type: "edit", args: { action: "refund", args: { amount: "25" } } }, /paid 25/],
    [{ type: "response", args: "too much" }, /too much/],
    [{ type: "ignore", args: null }, /ignored/],
    [undefined, /^$/],
  ];
  for (const [answer, outcome] of answers) {
    await api.runs.wait((await api.threads.create()).thread_id, "agent", { input: says("refund 40") });
    const [{ thread_id, interrupts }, ...others] = await api.threads.search({ status: "interrupted", metadata: { graph_id: "agent" } });
    assert.deepEqual([Object.values(interrupts)[0][0].value.action_requests[0].arguments, others], [{ amount: 40 }, []]);
    if (answer) {
      const nodes = [];
      for await (const { data } of api.runs.stream(thread_id, "agent", { command: { resume: [answer] }, streamMode: "events" })) {
        if (data.event === "on_chain_start") nodes.push(data.metadata.langgraph_node);
      }
      assert.deepEqual(nodes, ["agent.tools", "agent"]);
    } else {
      await api.threads.updateState(thread_id, { values: null, asNode: "__end__" });
    }
    const server = onServer(url, () => thread_id);
    assert.match((await server.results()).join(), outcome);
    assert.equal(await server.status(), "idle");
  }
});

test("assistant-ui chats, attaches, edits, regenerates, stops and approves", async (t) => {
  const { url } = await demo(t);
  const ui = load("@assistant-ui/react-langgraph");
  const client = new (load("@langchain/langgraph-sdk").Client)({ apiUrl: url, apiKey: null });
  const open = async (assistantId) => {
    const { thread_id } = await client.threads.create();
    const stream = ui.unstable_createLangGraphStream({ client, assistantId });
    const initialize = async () => ({ externalId: thread_id });
    const page = await mount(t, () => ui.useLangGraphMessages({ appendMessage: ui.appendLangChainChunk, eventHandlers: { onCustomEvent() {} }, stream: (messages, config) => stream(messages, { ...config, initialize }) }));
    return { page, thread_id, server: onServer(url, () => thread_id) };
  };
  const { page, thread_id, server } = await open("echo");
  const image = { type: "image_url", image_url: { url: `data:image/png;base64,${DATA}` } };
  const pdf = { type: "file", source_type: "base64", mime_type: "application/pdf", data: DATA, metadata: { filename: "a.pdf" } };
  await page.now.sendMessage([{ type: "human", content: [{ type: "text", text: "one" }, image, pdf] }], { runConfig: { configurable: { model: "small" } } });
  await until(() => textOf(page.now.messages.at(-1)) === "you said: one");
  const { content } = ui.convertLangChainMessages((await server.messages())[0], {});
  assert.deepEqual([content[1].image, content[2].filename, content[2].data], [image.image_url.url, "a.pdf", DATA]);

  const holding = async (count) => (await client.threads.getHistory(thread_id)).find(({ values }) => values.messages.length === count).checkpoint.checkpoint_id;
  await page.now.sendMessage([], { checkpointId: await holding(1) });
  assert.deepEqual(await server.texts(), ["one", "you said: one"]);
  const running = page.now.sendMessage([{ type: "human", content: "slowly" }], { checkpointId: await holding(0) });
  await until(() => textOf(page.now.messages.at(-1)) === "you ");
  page.now.cancel();
  await Promise.all([running, server.hasStopped()]);
  assert.deepEqual(await server.texts(), ["slowly"]);

  const agent = await open("agent");
  await agent.page.now.sendMessage([{ type: "human", content: "refund 40" }], {});
  await until(() => agent.page.now.interrupt);
  const { id, value } = agent.page.now.interrupt;
  await agent.page.now.sendMessage([], { command: { resume: { [id]: { digest: value.digest, approve: true } } } });
  assert.deepEqual(await agent.server.results(), ["paid 40"]);
});
