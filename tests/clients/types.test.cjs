// A usual generator makes TypeScript types from the demo's schemas, and `tsc` holds real replies against them.
const assert = require("node:assert/strict");
const { spawnSync } = require("node:child_process");
const fs = require("node:fs");
const { test } = require("node:test");
const { compile } = require("json-schema-to-typescript");
const { demo, says } = require("./kit.cjs");

const INPUTS = {
  echo: says("hello"),
  agent: says("refund 240"),
  refund: { amount: 240 },
  release_gate: { tests: "2 fail", metrics: "", changelog: "" },
};

test("generated types accept the server's replies, and refuse a wrong input", async (t) => {
  const { url, folder } = await demo(t);
  const post = async (path, body) => {
    const reply = await fetch(url + path, { method: "POST", headers: { "content-type": "application/json" }, body: JSON.stringify(body) });
    return reply.json();
  };
  const files = [];
  const write = async (name, schema, code) => {
    files.push(`${folder}/${name}.ts`);
    fs.writeFileSync(files.at(-1), `${await compile({ ...schema, title: "Root" }, "Root")}\n${code}\n`);
  };
  for (const [graph, input] of Object.entries(INPUTS)) {
    const schemas = await (await fetch(`${url}/assistants/${graph}/schemas`)).json();
    const { thread_id } = await post("/threads", {});
    const { __interrupt__: interrupts, ...values } = await post(`/threads/${thread_id}/runs/wait`, { assistant_id: graph, input });
    const wrong = JSON.stringify({ [Object.keys(input)[0]]: true });
    await write(`${graph}_input`, schemas.input_schema, `const sent: Root = ${JSON.stringify(input)};\n// @ts-expect-error\nconst wrong: Root = ${wrong};`);
    await write(`${graph}_state`, schemas.state_schema, `const got: Root = ${JSON.stringify(values)};\n// @ts-expect-error\nconst empty: Root = {};`);
    for (const { value } of interrupts ?? []) await write(`${graph}_call`, value.schema, `const call: Root = ${JSON.stringify(value.payload)};`);
  }
  assert.equal(files.length, 10);
  const checked = spawnSync(`${process.env.NODE_PATH}/.bin/tsc`, ["--noEmit", "--strict", ...files], { cwd: folder, encoding: "utf8" });
  assert.equal(checked.status, 0, checked.stdout);
});
