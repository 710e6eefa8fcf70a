"""Python's clients against the demo, and what happens to the demo's process.

TEST_DEMO is the program. TEST_POSTGRES is a server that two copies of it can share.
"""

import asyncio
import os
import socket
import subprocess
import sys
import tempfile
import time
import unittest
import uuid
from pathlib import Path

import httpx
from langgraph.pregel.remote import RemoteGraph
from langgraph.types import Command
from langgraph_sdk import get_sync_client


class Demo:
    def __init__(self, db):
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.db, self.port = db, free.getsockname()[1]
        self.url = f"http://127.0.0.1:{self.port}"
        self.client = get_sync_client(url=self.url, api_key=None)
        self.start()

    def start(self):
        self.process = subprocess.Popen([os.environ["TEST_DEMO"], "--db", self.db, "--port", str(self.port)], stdout=subprocess.DEVNULL)
        for _ in range(600):
            try:
                return httpx.get(f"{self.url}/ok").raise_for_status()
            except httpx.TransportError:
                time.sleep(0.05)
        raise TimeoutError("the demo did not start")

    def kill(self):
        self.process.kill()
        self.process.wait()


def says(words):
    return {"messages": [{"role": "user", "content": words}]}


def answering(interrupt, **answer):
    return {interrupt["id"]: {"digest": interrupt["value"]["digest"], **answer}}


class Case(unittest.TestCase):
    def setUp(self):
        self.folder = self.enterContext(tempfile.TemporaryDirectory())
        self.demo = self.serve(f"{self.folder}/demo.db")
        self.api = self.demo.client
        self.thread = self.api.threads.create()["thread_id"]

    def serve(self, db):
        demo = Demo(db)
        self.addCleanup(demo.kill)
        return demo

    def refused(self, status, call, *args, **options):
        with self.assertRaises(httpx.HTTPStatusError) as caught:
            call(*args, **options)
        self.assertEqual(caught.exception.response.status_code, status)


class Sdk(Case):
    def test_assistants(self):
        [echo] = self.api.assistants.search(graph_id="echo")
        self.assertEqual(self.api.assistants.get(echo["assistant_id"]), echo)
        self.assertEqual(self.api.assistants.count(), 7)
        self.assertIn({"source": "tick", "target": "__end__", "conditional": True}, self.api.assistants.get_graph("slow")["edges"])
        self.assertEqual(list(self.api.assistants.get_schemas("refund")["input_schema"]["properties"]), ["amount"])
        saved = self.api.assistants.create("echo", context={"tone": "dry"}, name="dry")["assistant_id"]
        self.assertEqual(self.api.assistants.update(saved, context={"tone": "warm"})["version"], 2)
        self.assertEqual(self.api.runs.wait(self.thread, saved, input=says("hi"))["messages"][-1]["content"], "you said: hi")
        self.api.assistants.delete(saved)
        self.refused(404, self.api.assistants.get, saved)
        self.assertGreater(len(self.api.assistants.get_graph("research", xray=True)["nodes"]), len(self.api.assistants.get_graph("research")["nodes"]))

    def test_threads_state_and_history(self):
        self.api.threads.update(self.thread, metadata={"user": "ana"})
        self.api.runs.wait(self.thread, "echo", input=says("one"))
        [found] = self.api.threads.search(metadata={"user": "ana"}, status="idle")
        self.assertEqual(found["values"]["messages"][1]["content"], "you said: one")
        latest, first, root = self.api.threads.get_history(self.thread)
        self.assertEqual(self.api.threads.get_history(self.thread, before=latest["checkpoint"]), [first, root])
        self.assertEqual(self.api.threads.get_state(self.thread, checkpoint=first["checkpoint"]), first)

        edit = {"messages": [{**first["values"]["messages"][0], "content": "two"}]}
        fork = self.api.threads.update_state(self.thread, edit, checkpoint=first["checkpoint"])["checkpoint"]
        values = self.api.runs.wait(self.thread, "echo", checkpoint=fork)
        self.assertEqual([message["content"] for message in values["messages"]], ["two", "you said: two"])
        self.api.threads.copy(self.thread)
        self.assertEqual([found["values"] for found in self.api.threads.search(sort_by="updated_at", sort_order="asc")], [values, values])
        self.api.threads.delete(self.thread)
        self.refused(404, self.api.threads.get, self.thread)

    def test_streams(self):
        parts = list(self.api.runs.stream(None, "echo", input=says("a b"), stream_mode=["messages-tuple", "messages"]))
        self.assertEqual([part.data[0]["content"] for part in parts if part.event == "messages"], ["you ", "said: ", "a ", "b", ""])
        self.assertEqual([part.data[0]["content"] for part in parts if part.event == "messages/partial"][-1], "you said: a b")

    def test_background_runs(self):
        run = self.api.runs.create(self.thread, "slow", input={})
        self.refused(409, self.api.runs.create, self.thread, "slow", input={}, multitask_strategy="reject")
        self.api.runs.cancel(self.thread, run["run_id"], wait=True)
        self.assertEqual(self.api.runs.get(self.thread, run["run_id"])["status"], "interrupted")
        run = self.api.runs.create(self.thread, "slow", input={"n": 8}, after_seconds=1, metadata={"why": "test"})
        updates = self.api.runs.join_stream(self.thread, run["run_id"], stream_mode="updates")
        self.assertEqual([part.data["tick"]["n"] for part in updates if part.event == "updates"], [9, 10])
        self.assertEqual(self.api.runs.join(self.thread, run["run_id"])["n"], 10)
        self.assertEqual(self.api.runs.list(self.thread)[0]["metadata"], {"why": "test"})

    def test_approval(self):
        self.refused(422, self.api.runs.wait, self.thread, "refund", input={"outcome": "paid"})
        [interrupt] = self.api.runs.wait(self.thread, "refund", input={"amount": 240})["__interrupt__"]
        self.refused(422, self.api.runs.wait, self.thread, "refund", command={"resume": True})
        self.refused(409, self.api.runs.wait, self.thread, "refund", command={"resume": answering(interrupt, digest="0", approve=True)})
        values = self.api.runs.wait(self.thread, "refund", command={"resume": answering(interrupt, approve=True)})
        self.assertEqual(values["outcome"], "paid 240")

    def test_release_gate(self):
        self.assertEqual(self.api.runs.wait(None, "release_gate", input={"tests": "2 FAILED"})["decision"], "roll_back")

    def test_crons(self):
        cron = self.api.crons.create_for_thread(self.thread, "echo", schedule="30 9 * * MON", input=says("hi"), timezone="Asia/Tokyo")
        self.assertIn("T00:30:00", cron["next_run_date"])
        self.assertFalse(self.api.crons.update(cron["cron_id"], enabled=False)["enabled"])
        self.assertEqual([found["cron_id"] for found in self.api.crons.search(enabled=False)], [cron["cron_id"]])
        self.api.crons.delete(cron["cron_id"])
        self.assertEqual(self.api.crons.count(), 0)

    def test_store(self):
        for user, age in [("ana", 30), ("bo", 40)]:
            self.api.store.put_item(["users", user], "profile", {"age": age})
        self.assertEqual(self.api.store.get_item(["users", "ana"], "profile")["value"], {"age": 30})
        [found] = self.api.store.search_items(["users"], filter={"age": {"$gt": 35}})["items"]
        self.assertEqual(found["namespace"], ["users", "bo"])
        self.api.store.delete_item(["users", "ana"], "profile")
        self.assertIsNone(self.api.store.get_item(["users", "ana"], "profile"))
        self.assertEqual(self.api.store.list_namespaces(prefix=["users"])["namespaces"], [["users", "bo"]])


class Remote(Case):
    def graph(self, name):
        return RemoteGraph(name, url=self.demo.url), {"configurable": {"thread_id": str(uuid.uuid4())}}

    def test_chat(self):
        echo, config = self.graph("echo")
        self.assertEqual(echo.invoke(says("one"))["messages"][-1]["content"], "you said: one")
        chunks = [chunk["content"] for chunk, _ in echo.stream(says("two"), config, stream_mode="messages")]
        self.assertEqual("".join(chunks), "you said: two")
        echo.update_state(config, says("three"))
        self.assertEqual(len(echo.get_state(config).values["messages"]), 3)
        self.assertEqual([state.next for state in echo.get_state_history(config, limit=5)], [(), (), ("reply",), ("__start__",)])
        self.assertIn("reply", echo.get_graph().draw_mermaid())

    def test_approval(self):
        agent, config = self.graph("agent")
        agent.invoke(says("refund 240"), config)
        [interrupt] = agent.get_state(config).interrupts
        edit = {**interrupt.value["payload"], "arguments": {"amount": 100}}
        values = agent.invoke(Command(resume={interrupt.id: {"digest": interrupt.value["digest"], "edit": edit}}), config)
        self.assertIn("paid 100", values["messages"][-1]["content"])


class Process(Case):
    def kill_in_mid_run(self, demo, then):
        """Yields the ticks that a client has seen, of a stream that it rejoins on the server that `then` gives."""
        thread, seen = demo.client.threads.create()["thread_id"], []
        for part in demo.client.runs.stream(thread, "slow", input={}, stream_mode="updates", stream_resumable=True):
            seen.append(part)
            if len(seen) == 4:
                break
        demo.kill()
        seen += then().client.runs.join_stream(thread, seen[0].data["run_id"], last_event_id=seen[-1].id)
        return [part.data["tick"]["n"] for part in seen[1:]]

    def test_a_restarted_demo_finishes_the_run(self):
        self.assertEqual(self.kill_in_mid_run(self.demo, lambda: self.demo.start() and self.demo), list(range(1, 11)))

    def test_another_copy_on_postgres_finishes_the_run(self):
        url = f"{os.environ['TEST_POSTGRES']}&schema=t{uuid.uuid4().hex}"
        first = self.serve(url)
        self.assertEqual(self.kill_in_mid_run(first, lambda: self.serve(url)), list(range(1, 11)))

    def test_two_copies_on_postgres_share_keys_and_answers(self):
        url = f"{os.environ['TEST_POSTGRES']}&schema=t{uuid.uuid4().hex}"
        clients = [self.serve(url).client for _ in range(2)]
        thread = clients[0].threads.create()["thread_id"]
        paused = [api.runs.wait(thread, "refund", input={"amount": 240}, headers={"Idempotency-Key": "k"}) for api in clients]
        self.assertEqual(paused[0], paused[1])
        approve = {"resume": answering(paused[0]["__interrupt__"][0], approve=True)}
        self.assertEqual(clients[1].runs.wait(thread, "refund", command=approve)["outcome"], "paid 240")
        self.refused(409, clients[0].runs.wait, thread, "refund", command=approve)

    def test_a_thousand_open_streams_fit_in_200_mb(self):
        async def listen(thread):
            reader, writer = await asyncio.open_connection("127.0.0.1", self.demo.port)
            body = '{"channels": ["values", "messages", "lifecycle"]}'
            writer.write(f"POST /threads/{thread}/stream/events HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode())
            await reader.readuntil(b'"completed"')
            return writer

        async def peak_with_all_open(threads):
            streams = [await listen(thread) for thread in threads]
            status = Path(f"/proc/{self.demo.process.pid}/status").read_text()
            for stream in streams:
                stream.close()
            return int(status.split("VmHWM:")[1].split()[0]) / 1000

        threads = [str(uuid.uuid4()) for _ in range(1000)]
        for thread in threads:
            self.api.runs.create(thread, "echo", input=says("hi"), if_not_exists="create")
        megabytes = asyncio.run(peak_with_all_open(threads))
        print(f"1,000 open streams: a peak of {megabytes:.0f} MB")
        self.assertLess(megabytes, 200)

    def test_schemathesis_finds_nothing(self):
        self.api.runs.wait(self.thread, "refund", input={"amount": 240})
        [run] = self.api.runs.list(self.thread)
        # Without ids that exist, most requests would get no further than a 404.
        known = f'[parameters]\n"path.thread_id" = "{self.thread}"\n"path.run_id" = "{run["run_id"]}"\n"path.assistant_id" = "echo"\n"path.graph" = "echo"\n'
        for config, skipped in [("", []), (known, ["--exclude-name", "DELETE /threads/{thread_id}"])]:
            Path(self.folder, "schemathesis.toml").write_text(config)
            command = [Path(sys.executable).with_name("schemathesis"), "run", f"{self.demo.url}/openapi.json", "--seed", "1", "--max-examples", "20"]
            # The first stream never ends. A schema cannot say which graphs and fields there are.
            command += ["--exclude-path", "/threads/{thread_id}/stream/events", "--exclude-checks", "positive_data_acceptance"]
            ran = subprocess.run([*command, "--phases", "examples,coverage,fuzzing", *skipped], cwd=self.folder, capture_output=True, text=True)
            self.assertEqual(ran.returncode, 0, ran.stdout[-20_000:])


if __name__ == "__main__":
    unittest.main(warnings="ignore")
