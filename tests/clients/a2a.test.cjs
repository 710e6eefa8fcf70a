// The official SDK of A2A as a client of the demo.
const assert = require("node:assert/strict");
const { randomUUID } = require("node:crypto");
const { createRequire } = require("node:module");
const { test } = require("node:test");

const load = createRequire(`${process.env.TEST_A2A_SDK}/`);
const { SendMessageRequest, StreamResponse, Task } = load("@a2a-js/sdk");
const { ClientFactory } = load("@a2a-js/sdk/client");
const { demo } = require("./kit.cjs");

const message = (part, ids = {}, configuration = {}) =>
  SendMessageRequest.fromJSON({ message: { messageId: randomUUID(), role: "ROLE_USER", parts: [part], ...ids }, configuration });

async function all(stream) {
  const events = [];
  for await (const event of stream) events.push(StreamResponse.toJSON(event));
  return events;
}

test("A2A", async (t) => {
  const { url } = await demo(t);
  const connect = (graph) => new ClientFactory().createFromUrl(`${url}/a2a/${graph}/`);
  const [echo, agent, slow] = await Promise.all(["echo", "agent", "slow"].map(connect));
  const send = async (client, request) => Task.toJSON(await client.sendMessage(request));

  await t.test("a message is answered once, and its context goes on", async () => {
    const request = message({ text: "hi" });
    const first = await send(echo, request);
    assert.deepEqual([first.status.state, first.artifacts[0].parts], ["TASK_STATE_COMPLETED", [{ text: "you said: hi" }]]);
    assert.equal((await send(echo, request)).id, first.id);
    const second = await send(echo, message({ text: "again" }, { contextId: first.contextId }));
    assert.deepEqual([second.contextId, second.artifacts[0].parts[0].text], [first.contextId, "you said: again"]);
    assert.deepEqual(Task.toJSON(await echo.getTask({ id: first.id })), first);
    await assert.rejects(echo.getTask({ id: "1:nothing" }), { name: "TaskNotFoundError" });
    await assert.rejects(echo.cancelTask({ id: first.id }), { name: "TaskNotCancelableError" });
    await assert.rejects(send(echo, message({ url: "https://example.com/a.png" })), { name: "ContentTypeNotSupportedError" });
  });

  await t.test("a reply streams", async () => {
    const events = await all(echo.sendMessageStream(message({ text: "a b" })));
    assert.ok(events[0].task);
    const pieces = events.slice(1, -1).map(({ artifactUpdate }) => [artifactUpdate.artifact.parts[0].text, !!artifactUpdate.append]);
    assert.deepEqual(pieces, [["you ", false], ["said: ", true], ["a ", true], ["b", true], ["you said: a b", false]]);
    assert.equal(events.at(-1).statusUpdate.status.state, "TASK_STATE_COMPLETED");
  });

  await t.test("an approval needs its digest", async () => {
    const paused = await send(agent, message({ text: "refund 40" }));
    assert.equal(paused.status.state, "TASK_STATE_INPUT_REQUIRED");
    const [[{ id, value }], taskId] = [paused.status.message.parts[1].data.interrupts, paused.id];
    for (const part of [{ text: "yes" }, { data: { [id]: { approve: true } } }, { data: { [id]: { digest: "0", approve: true } } }, { data: {} }]) {
      await assert.rejects(send(agent, message(part, { taskId })));
    }
    const paid = await send(agent, message({ data: { [id]: { digest: value.digest, approve: true } } }, { taskId }));
    assert.deepEqual([paid.id, paid.artifacts[0].parts[0].text], [taskId, "Here is what happened: paid 40"]);
  });

  await t.test("a task is followed, and another cancelled", async () => {
    const start = () => send(slow, message({ data: { n: 0 } }, {}, { returnImmediately: true }));
    const events = await all(slow.resubscribeTask({ id: (await start()).id }));
    assert.equal(events.at(-2).artifactUpdate.artifact.parts[0].data.n, 10);
    const cancelled = Task.toJSON(await slow.cancelTask({ id: (await start()).id }));
    assert.equal(cancelled.status.state, "TASK_STATE_CANCELED");
  });
});
