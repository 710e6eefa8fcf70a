// The list of threads, a thread's runs, and what can be done to them.
const assert = require("node:assert/strict");
const { inEachSetting } = require("./console_kit.cjs");
const { shows } = require("./kit.cjs");

inEachSetting("an operator", async (t, { url, begin, post, signIn, press, look, hands }) => {
  const confirm = async (page, name, verb) => {
    await press(page.locator("#runs"), name);
    await press(page.getByRole("dialog"), verb);
  };

  await t.test("finds a failed run, sees why, and retries it under the same key", async (t) => {
    const thread = await begin("payout", { payee: "Lamps Ltd", cents: 1 }, { metadata: { order: "1042" } });
    await post(`/threads/${thread}/runs/wait`, { assistant_id: "payout", input: { payee: "flaky", cents: 900 } });
    await begin("release_gate", { tests: "2 tests fail", metrics: "slower", changelog: "a fix" });
    await begin("shipment", {}, { wait: "" });
    const page = await signIn(t, "ops");
    await press(page, "Approve");
    await press(page, "Threads", "link");
    await shows(page, "#listing tr", /payout\s*failed.*the bank is down/);
    await shows(page, "#counts", /waiting 1.*failed 1.*done 1/);
    await look(page, "threads");
    const only = (text) => page.waitForFunction((text) => [...document.querySelectorAll("#listing tr:has(td)")].map((row) => row.textContent.includes(text)).join() === "true", text);
    await press(page, "done 1");
    await only("release_gate");
    await press(page, "done 1");
    await hands.type(page.getByLabel("Search threads"), "shipm");
    await only("the signal");
    await hands.type(page.getByLabel("Search threads"), "order=1042");
    await only(thread);

    await press(page, thread, "link");
    await shows(page, "#facts", /failed.*the latest run spent 700 tokens · the thread spent 1,400 tokens/s);
    await shows(page, "#runs", /failed.*the bank is down.*cancelled/s);
    const [, key] = /sent once under the key (\w+)/.exec(await page.innerText("#step"));
    await look(page, "failed");
    await confirm(page, "Retry", "Retry the run");
    await shows(page, "#decided", "paid 900 to flaky");
    await shows(page, "#step", `sent 2 times under the key ${key}`);
    await hands.type(page.getByLabel("Search this thread"), "went on to");
    await shows(page, "#found", /\d found/);
    await hands.type(page.getByLabel("Search this thread"), key);
    await shows(page, "#found", "1 found");
  });

  await t.test("signals, continues and cancels, as far as the server's rules allow", async (t) => {
    const thread = await begin("shipment", {}, { wait: "" });
    const own = await signIn(t, "bo", `#thread=${thread}`);
    await shows(own, "#runs", /waiting.*for the signal `delivered`, until \d.*Cancel/s);
    assert.equal(await own.getByRole("button", { name: /Signal/ }).count(), 0);

    const page = await signIn(t, "ops", `#thread=${thread}`);
    await press(page, "Signal delivered");
    await hands.type(page.getByLabel("Value"), "Ada");
    await press(page, "Send the signal");
    await shows(page, "#runs", "at a breakpoint, before `bill`");
    await confirm(page, "Continue", "Continue the run");
    await shows(page, "#state", /signed by Ada.*billed/s);

    await post(`/threads/${thread}/runs`, { assistant_id: "shipment", input: {} });
    await shows(page, "#runs", /waiting\s*step 3/);
    await confirm(page, "Cancel", "Cancel the run");
    await shows(page, "#facts", "cancelled");
    await shows(page, "#decided", "Not finished");
  });

  await t.test("sees a subgraph's own approval and failure, and is told of a step that is not there", async (t) => {
    const thread = await begin("batch", {});
    const page = await signIn(t, "ops", `#thread=${thread}`);
    await press(page, "Approve");
    await shows(page, "#facts", "failed");
    await hands.press(page.locator("#subgraphs").getByRole("link"));
    await shows(page, "#step", /not committed: pay.*node failed.*the bank is down.*approved by ops/s);
    await page.goto(`${url}/console#thread=${thread}&step=99`);
    await shows(page, "#missing", "There is no step 99");
  });

  await t.test("keeps the focus and what was unfolded while a thread runs, and follows it again", async (t) => {
    const thread = await begin("slow", { n: 9, log: [..."abcdefgh"] });
    const page = await signIn(t, "ops", `#thread=${thread}`);
    await hands.press(page.locator("#state").getByRole("button", { name: /before these/ }));
    const field = page.locator("#state").getByRole("button", { name: "log" });
    await field.focus();
    await post(`/threads/${thread}/runs`, { assistant_id: "slow", input: {} });
    await shows(page, "#state", /"a".*tick 20/s);
    assert.ok(await field.evaluate((button) => button === document.activeElement));

    await press(page, "Previous");
    await post(`/threads/${thread}/runs/wait`, { assistant_id: "slow", input: {} });
    await page.waitForFunction(() => document.querySelectorAll("#timeline option").length === 24);
    assert.doesNotMatch(await page.innerText("#state"), /tick 30/);
    await press(page, "Follow");
    await shows(page, "#state", "tick 30");
  });
});
