// A page that puts all that `useStream` gives it where a test can read it.
import { useStream } from "@langchain/react";
import { createRoot } from "react-dom/client";

const options = new URLSearchParams(location.search);

function Chat() {
  const stream = useStream({ apiUrl: options.get("api"), assistantId: options.get("graph"), threadId: options.get("thread") ?? undefined });
  window.stream = stream;
  return (
    <main>
      <p id="standing">{stream.isLoading ? "loading" : stream.error ? `failed: ${stream.error}` : "at rest"}</p>
      <p id="messages">{stream.messages.map((message) => `${message.type}: ${message.text}`).join(" | ")}</p>
      <p id="values">{JSON.stringify(stream.values)}</p>
      <p id="interrupt">{stream.interrupt ? JSON.stringify(stream.interrupt.value.payload) : "none"}</p>
    </main>
  );
}

createRoot(document.getElementById("root")).render(<Chat />);
