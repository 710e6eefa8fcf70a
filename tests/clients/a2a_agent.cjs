// An agent made with the official SDK, for the tests of our own client. It prints its URL, and what it notices.
const { AgentCard, Message, Task, TaskArtifactUpdateEvent, TaskStatusUpdateEvent } = require("@a2a-js/sdk");
const { AgentEvent, DefaultRequestHandler, InMemoryTaskStore } = require("@a2a-js/sdk/server");
const { UserBuilder, agentCardHandler, jsonRpcHandler } = require("@a2a-js/sdk/server/express");
const express = require("express");
const { randomUUID } = require("node:crypto");

const ENVELOPE = "urn:state-core:envelope:1";
const saying = (text) => ({ messageId: randomUUID(), role: "ROLE_AGENT", parts: [{ text }] });
const hanging = new Map();

function stop(bus, ids, state, text, metadata) {
  const status = { state: `TASK_STATE_${state}`, message: text && saying(text) };
  bus.publish(AgentEvent.statusUpdate(TaskStatusUpdateEvent.fromJSON({ ...ids, status, metadata })));
}

const executor = {
  async execute({ taskId, contextId, task, userMessage, request }, bus) {
    const [ids, text] = [{ taskId, contextId }, userMessage.parts[0].content.value];
    if (text === "greet") return bus.publish(AgentEvent.message(Message.fromJSON(saying("hello"))));
    bus.publish(AgentEvent.task(task ?? Task.fromJSON({ id: taskId, contextId, status: { state: "TASK_STATE_WORKING" } })));
    await new Promise((later) => setTimeout(later, 100));
    if (text === "fail") return stop(bus, ids, "FAILED", "no rooms");
    if (text === "book") return stop(bus, ids, "INPUT_REQUIRED", `Which city? You have ${request.metadata[ENVELOPE].budget.tokens} tokens.`);
    if (text === "hang") {
      console.log("hanging");
      return new Promise((end) => hanging.set(taskId, { ids, end }));
    }
    for (const [at, piece] of ["booked in ", text].entries()) {
      const artifact = { artifactId: "booking", parts: [{ text: piece }] };
      bus.publish(AgentEvent.artifactUpdate(TaskArtifactUpdateEvent.fromJSON({ ...ids, artifact, append: at > 0 })));
    }
    stop(bus, ids, "COMPLETED", undefined, { [ENVELOPE]: { spent: { tokens: 12 } } });
  },
  async cancelTask(taskId, bus) {
    console.log("cancelled");
    stop(bus, hanging.get(taskId).ids, "CANCELED");
    hanging.get(taskId).end();
  },
};

const app = express();
const server = app.listen(0, "127.0.0.1", () => {
  const url = `http://127.0.0.1:${server.address().port}`;
  const supportedInterfaces = [{ url: `${url}/rpc`, protocolBinding: "JSONRPC", protocolVersion: "1.0" }];
  const card = AgentCard.fromJSON({ name: "hotels", version: "1", supportedInterfaces, capabilities: { streaming: true } });
  const requestHandler = new DefaultRequestHandler(card, new InMemoryTaskStore(), executor);
  app.use("/.well-known/agent-card.json", agentCardHandler({ agentCardProvider: requestHandler }));
  app.use("/rpc", jsonRpcHandler({ requestHandler, userBuilder: UserBuilder.noAuthentication }));
  console.log(url);
});
