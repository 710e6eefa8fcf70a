// The page as a file: all of its thread is in it.

/** @type {Thread} */
const reported = JSON.parse(byId("data").textContent ?? "");

const pendingQuestions = reported.questions.filter((asked) => asked.pending);
fill("waiting", pendingQuestions.length && some(pendingQuestions, 10, (asked) => make("section", {}, questionHead(asked), subjectView(asked.subject), questionCommands(asked)), "div", "first"));
showThread(reported);
window.onhashchange = () => showThread(reported);
