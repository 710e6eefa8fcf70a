// What the tests of the ready-made front ends share.
const assert = require("node:assert/strict");
const { createRequire } = require("node:module");
const { setTimeout: sleep } = require("node:timers/promises");

/** Loads a package at the version that its app has. */
const load = createRequire(`${process.env.TEST_APPS}/`);
const DATA = Buffer.from("a small file").toString("base64");

async function until(holds) {
  for (let tries = 0; !(await holds()); tries++) {
    assert.ok(tries < 400, `it never came true: ${holds}`);
    await sleep(25);
  }
}

/** Runs a React hook, and yields an object whose `now` is its latest result. */
async function mount(t, hook) {
  const mounted = {};
  const Page = () => void (mounted.now = hook());
  const root = load("react-test-renderer").create(load("react").createElement(Page));
  t.after(() => root.unmount());
  await until(() => mounted.now);
  return mounted;
}

const textOf = ({ content }) => (typeof content === "string" ? content : (content?.find((block) => block.type === "text")?.text ?? ""));

/** What the server has of a thread, whatever a page shows. */
function onServer(url, thread) {
  const get = async (path) => (await fetch(`${url}/threads/${thread()}${path}`)).json();
  const messages = async () => (await get("/state")).values.messages;
  return {
    messages,
    texts: async () => (await messages()).map(textOf),
    status: async () => (await get("")).status,
    results: async () => (await messages()).filter((message) => message.type === "tool").map((result) => result.content.split("\n").at(-1)),
    hasStopped: () => until(async () => (await get("/runs"))[0].status === "interrupted"),
  };
}

module.exports = { DATA, load, mount, onServer, textOf, until };
