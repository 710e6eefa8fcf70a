// React's `useStream` in Chromium, on a page of another origin than the demo's.
const assert = require("node:assert/strict");
const { once } = require("node:events");
const fs = require("node:fs");
const http = require("node:http");
const os = require("node:os");
const { test } = require("node:test");
const { buildSync } = require("esbuild");
const { browser, demo, says, serve, shows } = require("./kit.cjs");

/** Serves a page that runs this JSX, until the test ends. */
async function host(t, contents, port) {
  const built = buildSync({ stdin: { contents, loader: "jsx", resolveDir: __dirname }, bundle: true, write: false, jsx: "automatic", nodePaths: [process.env.NODE_PATH] });
  const html = '<!doctype html><meta charset="utf-8"><div id="root"></div><script src="/chat.js"></script>';
  const site = http.createServer((request, response) => response.end(request.url === "/chat.js" ? built.outputFiles[0].text : html));
  await once(site.listen(port, "127.0.0.1"), "listening");
  t.after(() => site.close());
  return site;
}

test("the tutorial's page hears of a refund that only finance can approve", async (t) => {
  const folder = fs.mkdtempSync(`${os.tmpdir()}/tutorial-`);
  const url = await serve(t, "sh", ["-c", 'cd "$0" && exec "$1" "$3"', folder, process.env.TEST_TUTORIAL]);
  t.after(() => fs.rmSync(folder, { recursive: true, force: true, maxRetries: 5 }));
  await host(t, fs.readFileSync(`${__dirname}/../../examples/tutorial/chat.jsx`, "utf8").replace("http://127.0.0.1:8123", url), 5173);
  const page = await (await browser(t))("http://localhost:5173");
  await page.locator("input").fill("A refund, please.");
  await page.locator("input").press("Enter");
  await shows(page, "p", "Finance is looking");

  const post = (token, path, body) => fetch(url + path, { method: "POST", headers: { "x-api-key": token }, body: JSON.stringify(body) });
  const [thread] = await (await post("anas-token", "/threads/search", {})).json();
  const [asked] = Object.values(thread.interrupts).flat();
  const resume = { [asked.id]: { digest: asked.value.digest, approve: true } };
  const approve = (token) => post(token, `/threads/${thread.thread_id}/runs/wait`, { assistant_id: "support", command: { resume } });
  assert.deepEqual([(await approve("anas-token")).ok, (await approve("bos-token")).ok], [false, true]);
  await shows(page, "p", "Done: paid 2400 cents for A-17.");
  await page.locator("input").waitFor();
});

test("useStream", async (t) => {
  const [{ url }, open] = [await demo(t), await browser(t)];
  const site = await host(t, fs.readFileSync(`${__dirname}/chat.jsx`, "utf8"), 0);
  const chat = async (graph, thread) => {
    const page = await open(`http://127.0.0.1:${site.address().port}/?${new URLSearchParams({ api: url, graph, ...(thread && { thread }) })}`);
    await shows(page, "#standing", "at rest");
    return page;
  };
  const submit = (page, input) => page.evaluate((input) => void window.stream.submit(input), input);
  const threadOf = (page) => page.evaluate(() => window.stream.threadId);
  const runsOf = async (page) => (await fetch(`${url}/threads/${await threadOf(page)}/runs`)).json();

  await t.test("chats, and a page that is opened later goes on", async () => {
    const page = await chat("echo");
    await submit(page, says("one"));
    await shows(page, "#messages", /^human: one \| ai: you said: one$/);
    await shows(page, "#standing", "at rest");
    const later = await chat("echo", await threadOf(page));
    await shows(later, "#messages", "you said: one");
    await submit(later, says("two"));
    await shows(later, "#messages", /^human: one \| ai: you said: one \| human: two \| ai: you said: two$/);
    await shows(later, "#standing", "at rest");
  });

  await t.test("approves a call, also after a reload", async () => {
    const first = await chat("agent");
    await submit(first, says("refund 240"));
    await shows(first, "#interrupt", '"amount":240');
    const page = await chat("agent", await threadOf(first));
    await shows(page, "#interrupt", '"amount":240');
    await page.evaluate(() => void window.stream.respond({ digest: window.stream.interrupt.value.digest, approve: true }));
    await shows(page, "#messages", /tool: paid 240 \| ai: Here is what happened: paid 240$/);
    await shows(page, "#interrupt", "none");
    await shows(page, "#standing", "at rest");
  });

  await t.test("stops a run", async () => {
    const page = await chat("slow");
    await submit(page, { n: 0 });
    await shows(page, "#values", "tick 1");
    await page.evaluate(() => window.stream.stop());
    await shows(page, "#standing", "at rest");
    const [{ run_id }] = await runsOf(page);
    assert.ok((await (await fetch(`${url}/threads/${await threadOf(page)}/runs/${run_id}/join`)).json()).n < 10);
  });

  await t.test("is one run though the reply to its command is lost", async () => {
    const page = await chat("echo");
    let tries = 0;
    await page.route("**/commands", async (route) => {
      if (tries++) return route.continue();
      await route.fetch();
      await route.abort("connectionreset");
    });
    await submit(page, says("once"));
    await shows(page, "#messages", /^human: once \| ai: you said: once$/);
    assert.deepEqual([tries, (await runsOf(page)).length], [2, 1]);
  });
});
