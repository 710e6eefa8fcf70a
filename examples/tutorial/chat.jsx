import { useStream } from "@langchain/react";
import { createRoot } from "react-dom/client";

function Chat() {
  const stream = useStream({ apiUrl: "http://127.0.0.1:8123", assistantId: "support", apiKey: "anas-token" });
  const send = (form) => void stream.submit({ messages: [{ type: "human", content: form.get("text") }] });
  // `interrupt` outlasts somebody else's answer.
  const waits = stream.interrupt && stream.messages.at(-1).tool_calls?.length;
  return (
    <form action={send}>
      {stream.messages.map((message) => <p key={message.id}>{message.text}</p>)}
      {waits ? <p>Finance is looking at your refund.</p> : <input name="text" />}
    </form>
  );
}

createRoot(document.getElementById("root")).render(<Chat />);
