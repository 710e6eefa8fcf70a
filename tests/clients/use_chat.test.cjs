// The AI SDK's chat, which `useChat` wraps, with its default transport.
const assert = require("node:assert/strict");
const { test } = require("node:test");
const { DATA, load, onServer, until } = require("./apps_kit.cjs");
const { demo } = require("./kit.cjs");

const ai = load("ai");

function open(url, graph, { id, messages = [] } = {}) {
  const state = {
    status: "ready",
    messages,
    pushMessage: (message) => (state.messages = [...state.messages, message]),
    popMessage: () => (state.messages = state.messages.slice(0, -1)),
    replaceMessage: (at, message) => (state.messages = state.messages.with(at, structuredClone(message))),
    snapshot: (value) => structuredClone(value),
  };
  const transport = new ai.DefaultChatTransport({ api: `${url}/ai-sdk/${graph}` });
  const chat = new ai.AbstractChat({ id, state, transport, sendAutomaticallyWhen: ai.lastAssistantMessageIsCompleteWithApprovalResponses });
  const texts = () => chat.messages.map(({ parts }) => parts.map((part) => part.text ?? "").join(""));
  const calls = () => chat.lastMessage.parts.filter((part) => part.toolCallId);
  return { chat, texts, calls, server: onServer(url, () => chat.id) };
}

test("useChat chats, attaches, regenerates, edits and stops", async (t) => {
  const { chat, texts, server } = open((await demo(t)).url, "echo");
  await chat.sendMessage({ text: "one", files: [{ type: "file", mediaType: "application/pdf", filename: "a.pdf", url: `data:application/pdf;base64,${DATA}` }] });
  await chat.sendMessage({ text: "two" });
  await chat.regenerate();
  assert.ifError(chat.error);
  assert.deepEqual([texts(), await server.texts()], Array(2).fill(["one", "you said: one", "two", "you said: two"]));
  await chat.regenerate({ messageId: chat.messages[1].id });
  assert.deepEqual([await server.texts(), (await server.messages())[0].content[1].data], [["one", "you said: one"], DATA]);
  await chat.sendMessage({ text: "uno", messageId: chat.messages[0].id });
  assert.deepEqual(await server.texts(), ["uno", "you said: uno"]);

  const running = chat.sendMessage({ text: "slowly" });
  await until(() => texts().at(-1) === "you ");
  await Promise.all([chat.stop(), running, server.hasStopped()]);
  await chat.sendMessage({ text: "go on" });
  assert.deepEqual((await server.texts()).slice(2), ["slowly", "go on", "you said: go on"]);
});

test("useChat approves and rejects, and a stale page approves no later call", async (t) => {
  const { url } = await demo(t);
  const { chat, texts, calls, server } = open(url, "agent");
  let stale;
  for (const [approved, state] of [[true, "output-available"], [false, "output-denied"]]) {
    await chat.sendMessage({ text: "refund 40" });
    assert.deepEqual(calls().map(({ type, state, input }) => [type, state, input]), [["tool-refund", "approval-requested", { amount: 40 }]]);
    if (stale) {
      await stale.chat.addToolApprovalResponse({ id: stale.calls()[0].approval.id, approved: true });
      await until(() => /answers nothing that waits/.test(stale.chat.error?.message));
    }
    stale = open(url, "agent", { id: chat.id, messages: structuredClone(chat.messages) });
    await chat.addToolApprovalResponse({ id: calls()[0].approval.id, approved, reason: approved ? undefined : "no" });
    await until(() => chat.status === "ready" && texts().at(-1).startsWith("Here is what happened"));
    assert.deepEqual(calls().map((call) => call.state), [state]);
  }
  assert.deepEqual(await server.results(), ["paid 40", "A reviewer rejected this call: no"]);
});
