// The hosted graphs: their pictures, runs that are started and watched, and branches.
const assert = require("node:assert/strict");
const { inEachSetting } = require("./console_kit.cjs");
const { shows } = require("./kit.cjs");

inEachSetting("a developer", async (t, { signIn, press, look, hands }) => {
  await t.test("reads a graph, starts it from a form, edits a step and compares the branches", async (t) => {
    const page = await signIn(t, "bo");
    await press(page, "Graphs", "link");
    await shows(page, ".tiles", "Pays a supplier");
    await look(page, "graphs");
    await press(page, "release_gate", "link");
    await shows(page, "#manifest tr", /decision\s*owned\s*writer/);
    await shows(page, "#picture svg", "writer");
    await shows(page, "#audit", /Clean|warning/);
    await hands.type(page.getByRole("textbox", { name: "tests" }), "2 tests fail");
    await hands.type(page.getByLabel("metrics"), "slower");
    await look(page, "graph");
    await press(page, "Start");
    await shows(page, "#decided", "roll_back");
    await shows(page, "#facts", "done");
    await look(page, "thread");

    await press(page.locator("#runs"), "step 0", "link");
    await shows(page, "#step", "Step 0");
    await press(page, "Edit and run again");
    assert.equal(await page.getByRole("textbox", { name: "tests" }).inputValue(), "2 tests fail");
    await hands.type(page.getByRole("textbox", { name: "tests" }), "all pass");
    await look(page, "rerun");
    await press(page, "Run");
    await shows(page, "#decided", "hold");
    await shows(page, "#branches", /part after step 0.*2 tests fail.*all pass/s);
    await shows(page, "#branches tr", /decision\s*"roll_back"\s*"hold"/);
    assert.doesNotMatch(await page.innerText("#branches"), /slower/);
    await look(page, "branches");

    // The owner's field is not for whoever has the thread.
    await press(page, "Edit and run again");
    await hands.choose(page.getByLabel("decision"), "ship");
    await hands.choose(page.getByLabel("Write as"), "metrics");
    await page.keyboard.press("Escape");
    await press(page, "Run");
    await shows(page, "#dialog", /Not stored:.*EditAsOwner/);
  });

  await t.test("chats, and watches the node run and its tokens come", async (t) => {
    const page = await signIn(t, "bo", "#view=graphs&graph=echo");
    await hands.type(page.getByLabel("Message"), "go <b>slowly</b> now");
    await press(page, "Start");
    await shows(page, "#live .said", /^reply\s*you said: (go )?$/);
    await shows(page, "#live .badge", "reply");
    await shows(page, "#decided", "you said: go <b>slowly</b> now");
    await shows(page, "#facts", "done");
    await hands.type(page.getByLabel("Message"), "again");
    await press(page, "Send");
    await shows(page, "#decided", "you said: again");
    await page.locator("#live").waitFor({ state: "hidden" });
    await look(page, "chat");
  });
});
