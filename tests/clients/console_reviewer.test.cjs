// The inbox, its forms and what came of each answer.
const assert = require("node:assert/strict");
const { inEachSetting } = require("./console_kit.cjs");
const { says, shows } = require("./kit.cjs");

inEachSetting("a reviewer", async (t, { begin, post, signIn, press, look, hands }) => {
  const cardOf = (page, thread) => page.locator(".question", { hasText: thread }).last();
  const told = (card, text) => card.getByRole("status").filter({ hasText: text }).waitFor();
  const resultOf = async (thread) => (await post(`/threads/${thread}/history`, {}))[0].values;

  await t.test("sees a call with named arguments, edits it in a form, and follows it to its end", async (t) => {
    const thread = await begin("payout", { payee: "Lamps Ltd", cents: 24000 });
    await begin("agent", says("The lamp came broken. Please refund 85."));
    const page = await signIn(t, "ops");
    const card = cardOf(page, thread);
    await shows(page, ".call", /^Call transfer(?=.*cents24000)(?=.*payeeLamps Ltd)/);
    await shows(page, ".call", /Call refund\s*amount\s*85/);
    const time = card.locator("time").first();
    assert.equal(await time.innerText(), new Date(await time.getAttribute("datetime")).toLocaleString("en-GB", { timeZone: "Asia/Tokyo", dateStyle: "medium", timeStyle: "medium" }));
    await look(page, "inbox");

    await press(card, "Edit");
    for (const [typed, fault] of [["1,200", "no commas"], ["-1", "at least 0"], ["12.5", "whole number"], ["18446744073709551616", "at most"]]) {
      await hands.type(card.getByLabel("cents"), typed);
      await press(card, "Approve with this edit");
      await told(card, new RegExp(`Not sent: cents: .*${fault}`));
    }
    await look(page, "edit");
    await hands.type(card.getByLabel("cents"), "13");
    await press(card, "Approve with this edit");
    await told(card, /Not accepted:.*the bank takes no 13/);
    await hands.type(card.getByLabel("cents"), " 9007199254740993 ");
    await hands.press(card.getByRole("switch", { name: "is_urgent" }));
    await press(card, "Approve with this edit");
    await told(card, /approved by ops.*the call returned.*sent once/);
    await shows(page, ".question .badge.good", "run");
    await press(card, thread, "link");
    await shows(page, "#decided", "paid 9007199254740993 to Lamps Ltd at once");
  });

  await t.test("answers typed questions in forms, or declines", async (t) => {
    const [thread, declined] = [await begin("trip", {}), await begin("trip", {})];
    const page = await signIn(t, "bo", "#graph=trip");
    await hands.type(cardOf(page, declined).getByLabel("Reason"), "not my trip");
    await press(cardOf(page, declined), "Decline");
    await told(cardOf(page, declined), /declined by bo: not my trip.*accepted/);
    assert.equal((await resultOf(declined)).booked, "nothing, since not my trip");

    await hands.type(cardOf(page, thread).getByLabel("Your answer"), "Ada");
    await press(cardOf(page, thread), "Answer");
    const card = page.locator(".question", { hasText: "What shall be booked?" });
    await hands.type(card.getByLabel("seats"), "2");
    await press(card, "Answer");
    await told(card, "class: choose one");
    await hands.choose(card.getByLabel("class"), "business");
    await hands.press(card.getByRole("switch", { name: "window" }));
    await press(card, "Add to meals");
    await hands.type(card.getByLabel("meals 1"), "42");
    await hands.choose(card.getByLabel("payment"), "Card");
    await hands.type(card.getByLabel("number"), "0042");
    await look(page, "form");
    await press(card, "Answer");
    await told(card, "accepted");
    assert.equal((await resultOf(thread)).booked, "Ada Booking { seats: 2, class: Business, window: true, meals: ['42'], payment: Card { number: '0042' }, note: None }");
  });

  await t.test("is told that a payment failed, on its card and under Decided", async (t) => {
    const thread = await begin("payout", { payee: "flaky", cents: 900 });
    const page = await signIn(t, "ana");
    await press(cardOf(page, thread), "Approve");
    await told(cardOf(page, thread), /failed.*the bank is down/);
    assert.equal(await cardOf(page, thread).locator(".good").count(), 0);
    await press(page, "Decided", "link");
    await shows(page, "#listing tr:nth-child(2)", /transfer.*900.*approved by ana.*failed.*the bank is down/s);
    await shows(page, "#total", "2 answered");
    await look(page, "decided");
    await hands.press(page.getByRole("switch", { name: "Only my answers" }));
    await shows(page, "#total", "1 answered");
  });

  await t.test("has the oldest first across pages, filters, and keeps its place over a look at a thread", async (t) => {
    const threads = [];
    for (let amount = 7000; amount < 7053; amount++) threads.push(await begin("refund", { amount }));
    const barred = await begin("payout", { payee: "Rugs Ltd", cents: 1 });
    const page = await signIn(t, "cy");
    const listed = () => page.locator(".question a.id").allInnerTexts();
    await shows(page, "#total", "55 waiting");
    assert.deepEqual((await listed()).slice(1), threads.slice(0, 49));

    const card = cardOf(page, threads[3]);
    await page.waitForFunction(() => !document.querySelector("[aria-disabled], fieldset:disabled"));
    await hands.type(card.getByLabel("Reason"), "no receipt");
    await page.evaluate(() => addEventListener("click", () => (window.leftAt = scrollY), { capture: true }));
    await press(card, threads[3], "link");
    await shows(page, "#facts", "waiting");
    assert.equal(await page.getByLabel("Reason").inputValue(), "no receipt");
    await page.goBack();
    await shows(page, "#total", "55 waiting");
    assert.equal(await card.getByLabel("Reason").inputValue(), "no receipt");
    assert.ok(await page.evaluate(() => window.leftAt > 0 && scrollY === window.leftAt));

    await press(page, "Newer questions", "link");
    await told(cardOf(page, barred), /Not yours to answer:.*finance/);
    assert.deepEqual(await listed(), [...threads.slice(49), barred]);
    assert.equal(await cardOf(page, barred).getByRole("button", { name: /Approve|Reject/ }).count(), 0);
    await hands.press(page.getByRole("switch", { name: "Only what I may answer" }));
    await shows(page, "#total", "54 waiting");
    await hands.choose(page.getByRole("combobox", { name: "Graph" }), "refund");
    await shows(page, "#total", "53 waiting");
    await hands.type(page.getByLabel("Search questions"), "7052");
    await page.waitForFunction(() => document.querySelectorAll(".question").length < 5 && document.querySelector("#questions").textContent.includes("7052"));
    assert.ok((await listed()).includes(threads[52]));
  });
});
