// A thread's runs, and what they have spent.

/** @param {Totals[]} all */
function spentLine(all) {
  const byUnit = Map.groupBy(all.flatMap(Object.entries), ([unit]) => unit);
  return [...byUnit].map(([unit, amounts]) => `${amounts.reduce((sum, [, amount]) => sum + amount, 0).toLocaleString()} ${unit}`).join(", ");
}

/** @type {(thread: Thread) => Child[]} */
function spending({ steps, open, runTotals }) {
  const whole = spentLine([...steps.map((step) => step.totals), open?.totals ?? {}]);
  return whole ? [`the latest run spent ${spentLine([runTotals ?? {}]) || "nothing"}`, `the thread spent ${whole}${steps[0].step ? " in the steps kept" : ""}`] : [];
}

/** @param {Thread} thread */
function showRuns({ runs, steps }) {
  /** @type {(run: Run) => Child[]} */
  const cells = (run) => [
    localTime(run.submitted),
    stateBadge(run.standing),
    run.firstStep === null ? quiet("not begun") : run.firstStep < steps[0]?.step ? quiet("pruned") : make("a", { href: hashWith({ call: null, step: run.firstStep }) }, `step ${run.firstStep}`),
    (run.standing.reason || run.standing.until) && make("div", {}, reasonView(run.standing)),
    tools.forRun(run),
  ];
  // Those that are not over are what an operator has come for.
  const shown = runs.filter((run, at) => showRuns.showsAll || at < 3 || !run.isOver);
  const showAll = () => {
    showRuns.showsAll = true;
    if (viewed) showRuns(viewed.thread);
  };
  const more = shown.length < runs.length && link(`show ${runs.length - shown.length} earlier`, showAll);
  fill("runs", runs.length && [make("h2", {}, "Runs"), records(["Submitted", "State", "From", "Reason", ""], shown.map(cells)), more]);
}
showRuns.showsAll = false;
