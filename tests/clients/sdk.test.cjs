// `@langchain/langgraph-sdk` and `@ag-ui/client` against the demo.
const assert = require("node:assert/strict");
const { test } = require("node:test");
const { HttpAgent } = require("@ag-ui/client");
const { Client } = require("@langchain/langgraph-sdk");
const { demo, says } = require("./kit.cjs");

async function all(stream) {
  const parts = [];
  for await (const part of stream) parts.push(part);
  return parts;
}

test("the SDK chats, rejoins, forks, approves and remembers", async (t) => {
  const api = new Client({ apiUrl: (await demo(t)).url, apiKey: null });
  const [{ assistant_id }] = await api.assistants.search({ graphId: "echo" });
  const { thread_id } = await api.threads.create({ metadata: { user: "ana" } });
  const parts = await all(api.runs.stream(thread_id, assistant_id, { input: says("a b"), streamMode: ["messages-tuple", "values"], streamResumable: true }));
  assert.equal(parts.filter((part) => part.event === "messages").map((part) => part.data[0].content).join(""), "you said: a b");
  assert.deepEqual(await all(api.runs.joinStream(thread_id, parts[0].data.run_id, { lastEventId: parts[2].id })), parts.slice(3));

  const [, first] = await api.threads.getHistory(thread_id);
  const edited = await api.threads.updateState(thread_id, { values: says("c"), checkpoint: first.checkpoint });
  const values = await api.runs.wait(thread_id, "echo", { checkpointId: edited.configurable.checkpoint_id });
  assert.deepEqual(values.messages.map((message) => message.content), ["a b", "c", "you said: c"]);
  assert.equal((await api.threads.search({ metadata: { user: "ana" } })).length, 1);

  const slow = (await api.threads.create()).thread_id;
  const run = await api.runs.create(slow, "slow", { input: {} });
  await api.runs.cancel(slow, run.run_id, false, "rollback");
  assert.deepEqual((await api.runs.wait(slow, "slow", { input: { n: 9 } })).log, ["tick 10"]);

  const refund = (await api.threads.create()).thread_id;
  const [{ id, value }] = (await api.runs.wait(refund, "refund", { input: { amount: 240 } })).__interrupt__;
  const resume = (digest) => api.runs.wait(refund, "refund", { command: { resume: { [id]: { digest, approve: false } } } });
  await assert.rejects(resume("stale"), { status: 409 });
  assert.equal((await resume(value.digest)).outcome, "rejected");

  const cron = await api.crons.create("echo", { schedule: "0 0 1 1 *", input: says("hi") });
  assert.equal((await api.crons.search())[0].cron_id, cron.cron_id);
  await api.crons.delete(cron.cron_id);
  await api.store.putItem(["users"], "ana", { likes: "figs" });
  assert.deepEqual((await api.store.getItem(["users"], "ana")).value, { likes: "figs" });
  assert.equal((await api.store.searchItems(["users"])).items.length, 1);
  await api.store.deleteItem(["users"], "ana");
  assert.equal(await api.store.getItem(["users"], "ana"), null);
});

test("AG-UI chats, keeps state and approves", async (t) => {
  const { url } = await demo(t);
  const agent = new HttpAgent({ url: `${url}/ag-ui/agent` });
  const deltas = [];
  agent.addMessage({ id: "u1", role: "user", content: "hello" });
  await agent.runAgent({}, { onTextMessageContentEvent: ({ event }) => void deltas.push(event.delta) });
  assert.deepEqual([deltas.length, deltas.join("")], [6, "Tell me how much to refund."]);

  let asked;
  agent.addMessage({ id: "u2", role: "user", content: "refund 240" });
  await agent.runAgent({}, { onRunFinishedEvent: ({ event }) => void ([asked] = event.outcome.interrupts) });
  assert.deepEqual(asked.metadata.payload, { tool: "refund", arguments: { amount: 240 } });
  await agent.runAgent({ resume: [{ interruptId: asked.id, status: "resolved", payload: { digest: asked.metadata.digest, approve: true } }] });
  assert.deepEqual(agent.messages.map((message) => message.role), ["user", "assistant", "user", "assistant", "tool", "assistant"]);
  assert.match(agent.messages.at(-1).content, /paid 240/);

  const slow = new HttpAgent({ url: `${url}/ag-ui/slow`, initialState: { n: 9 } });
  await slow.runAgent();
  slow.setState({ ...slow.state, n: 19 });
  await slow.runAgent();
  assert.deepEqual([slow.state.n, slow.state.log], [20, ["tick 10", "tick 20"]]);
});
