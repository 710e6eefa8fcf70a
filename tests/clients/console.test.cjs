// The console in Chromium, when something goes wrong around a reviewer. The tests of `state-cli` have what it shares with the report.
const assert = require("node:assert/strict");
const { execSync } = require("node:child_process");
const path = require("node:path");
const { test } = require("node:test");
const { Client } = require("@langchain/langgraph-sdk");
const { browser, demo, says, serve, shows } = require("./kit.cjs");

test("the console", async (t) => {
  const [{ url, db }, open] = [await demo(t), await browser(t)];
  const api = new Client({ apiUrl: url, apiKey: null });
  const begin = async (graph, input) => {
    const { thread_id } = await api.threads.create();
    await api.runs.wait(thread_id, graph, { input });
    return thread_id;
  };
  const cardOf = (page, thread) => page.locator(".question", { hasText: thread });
  const click = (card, name) => card.getByRole("button", { name, exact: true }).click();
  const outcome = async (thread, text) => shows(await open(`${url}/console#thread=${thread}`), "#decided", text);

  await t.test("shows a call with its evidence, and tells whoever comes second", async () => {
    const thread = await begin("refund", { amount: 240 });
    const agent = await begin("agent", says("The lamp came broken. Please refund 85."));
    const [first, second] = [await open(`${url}/console`), await open(`${url}/console`)];
    await shows(second, ".question", /gate wants approval for “refund”.*just now.*240.*amount\s*240.*started by local/s);
    await shows(first, ".question", /agent.tools\[0\].*amount\s*85.*The lamp came broken/s);
    assert.equal(await first.locator(".command").count(), 0);
    await click(cardOf(first, thread), "Approve");
    await shows(first, ".question", "Your answer: approved by local");
    await shows(second, ".question", "No longer waiting: approved by local");
    assert.equal(await cardOf(second, thread).getByRole("button", { name: /Approve|Reject/ }).count(), 0);
    await outcome(thread, "paid 240");

    await cardOf(first, agent).getByLabel("Reason").fill("no receipt");
    await click(cardOf(first, agent), "Reject");
    await outcome(agent, /Here is what happened.*no receipt/s);
    await first.goto(`${url}/console#thread=${agent}`);
    await shows(first, "#state .said.user", "The lamp came broken");
  });

  await t.test("refuses a call that has changed, and takes an edit with every digit", async () => {
    const thread = await begin("refund", { amount: 240 });
    const page = await open(`${url}/console`);
    await cardOf(page, thread).waitFor();
    await page.route("**/inbox?*", (route) => route.abort());
    await shows(page, "#trouble", "Trouble");
    await api.runs.wait(thread, "refund", { input: { amount: 720 } });
    await click(cardOf(page, thread).first(), "Approve");
    await shows(page, ".question", /Not stored.*closed/);
    await page.unrouteAll();
    const card = cardOf(page, thread).nth(1);
    await click(card, "Edit");
    await card.getByLabel("refund").fill("9007199254740993");
    await click(card, "Approve with this edit");
    await outcome(thread, "paid 9007199254740993");
  });

  await t.test("ignores a tap at a button that has just moved, and keeps Approve out of Reject's column", async () => {
    const thread = await begin("refund", { amount: 900 });
    const page = await open(`${url}/console`, { viewport: { width: 390, height: 1600 }, hasTouch: true });
    const [approve, reject] = ["Approve", "Reject"].map((name) => cardOf(page, thread).getByRole("button", { name, exact: true }));
    await shows(page, ".question", /amount\s*900/);
    await approve.click({ trial: true });
    const [left, right] = [await approve.boundingBox(), await reject.boundingBox()];
    assert.ok(left.y === right.y && left.x + left.width < right.x && left.height >= 44);

    await page.route("**/inbox?*", (route) => route.abort());
    await shows(page, "#trouble", "Trouble");
    assert.deepEqual(await approve.boundingBox(), left);

    const answers = [];
    page.on("request", (request) => request.method() === "POST" && answers.push(request.postData()));
    // The notice comes between the finger's touch and its click, however slow the machine is.
    await cardOf(page, thread).evaluate((card) => card.addEventListener("click", () => card.prepend(Object.assign(document.createElement("p"), { textContent: "A notice" })), { capture: true, once: true }));
    await page.touchscreen.tap(left.x + 5, left.y + 40);
    await shows(page, ".question", "A notice");
    await reject.tap();
    await outcome(thread, "rejected");
    assert.equal(answers.length, 1);
  });

  await t.test("takes no answer without its evidence, all of which can be seen", async () => {
    const thread = await begin("agent", { messages: [...Array.from({ length: 30 }, (_, at) => `note ${"abc"[at] ?? "z"}`), "refund 7"] });
    const page = await open("about:blank");
    await page.route("**/questions/*", (route) => route.fulfill({ status: 502, body: "<h1>Bad gateway</h1>" }));
    await page.goto(`${url}/console`);
    const card = cardOf(page, thread);
    await shows(page, ".question", /No evidence.*502/);
    assert.ok(await card.getByRole("button", { name: "Approve", exact: true }).isDisabled());
    await page.unrouteAll();
    await click(card, "Try again");
    await card.getByRole("button", { name: /before these/ }).click();
    await shows(page, ".question", "note a");
    await click(card, "Approve");
    await outcome(thread, "paid 7");
  });

  await t.test("asks for a token, leaves nothing to read without one, and signs out", async () => {
    const thread = await begin("refund", { amount: 3 });
    const page = await open(`${url}/console`);
    await cardOf(page, thread).waitFor();
    await page.route("**/console/api/**", (route) => (route.request().headers().authorization === "Bearer t" ? route.continue() : route.fulfill({ status: 401, json: {} })));
    await page.getByLabel("Token").waitFor();
    assert.ok(!(await page.content()).includes(thread));
    for (const typed of ["t€", " “t” "]) {
      await page.getByLabel("Token").fill(typed);
      await page.keyboard.press("Enter");
    }
    await shows(page, "#me", "local");
    await click(cardOf(page, thread), "Reject");
    await click(page, "Sign out");
    await shows(page, "#trouble", "This server needs a token.");
  });

  await t.test("is served by the command line, whose commands run as they are shown", async () => {
    const [clicked, typed] = [await begin("refund", { amount: 1 }), await begin("refund", { amount: 2 })];
    const served = await serve(t, process.env.TEST_CLI, ["--store", db, "serve", "--by", "ana"]);
    const page = await open(served);
    await click(cardOf(page, clicked), "Approve");
    await shows(page, ".question", "approved by ana");
    await outcome(clicked, "paid 1");
    await page.getByRole("link", { name: typed }).click();
    const command = await page.locator("#waiting .command").first().innerText();
    execSync(command, { env: { PATH: `${path.dirname(process.env.TEST_CLI)}:${process.env.PATH}` } });
    await shows(page, "#decided", "paid 2");
  });
});
