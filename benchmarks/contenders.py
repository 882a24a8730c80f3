"""The workload on each durable loop: contenders.py NAME FOLDER STEPS. Each runs in an environment of its own."""

import json
import os
import sqlite3
import sys
from typing import Annotated, TypedDict
from unittest.mock import patch

from workload import WINDOW, Stopwatch, read


def supervisor():
    """The real path: the loop, default manager, guard, masking, logging and a synced commit for each message."""
    from supervisor import Supervisor
    from supervisor.agents.builtin.default_tools import default_tools
    from supervisor.agents.builtin.model_requests import Completion
    from supervisor.agents.builtin.tools import Tool, schema
    from supervisor.conversation import Message, ToolCall
    from supervisor.model.spend import Spend

    class Model:
        """Takes the place of the HTTP client, as the peers' scripted models do."""

        def __init__(self, *_):
            pass

        def ask(self, request, check):
            n = watch.next_page()
            return Completion(Message("assistant", (ToolCall(f"c{n}", "read", {"n": n}),)), Spend(1000, 0.001))

        close = __init__

    tool = Tool("read", read.__doc__, schema("n", n="integer"), lambda arguments, _: read(arguments["n"]))
    patch("supervisor.agents.builtin.client.Client", Model).start()
    patch("supervisor.agents.builtin.agent.default_tools", lambda *names: [*default_tools(*names), tool]).start()
    os.environ |= {"OPENAI_API_KEY": os.urandom(24).hex(), "A_SERVICE_TOKEN": os.urandom(24).hex()}
    watch = Stopwatch()
    goal_file = watch.folder / "workspace" / "goal.yaml"
    goal_file.parent.mkdir(exist_ok=True)
    goal_file.write_text("goal: go\nagent: {model: 'openai:scripted', context_window: 200k}")
    Supervisor(watch.folder / "home").start(goal_file)


def dbos():
    from dbos import DBOS

    watch = Stopwatch()
    DBOS(config={"name": "bench", "system_database_url": f"sqlite:///{watch.folder}/dbos.db", "log_level": "ERROR"})

    @DBOS.step()
    def ask(messages):
        n = watch.next_page()
        return {"role": "assistant", "id": f"c{n}", "tool": "read", "args": {"n": n}}

    @DBOS.step()
    def answer(call):
        return {"role": "tool", "id": call["id"], "content": read(**call["args"])}

    @DBOS.workflow()
    def agent():
        messages = []
        while True:
            call = ask(messages)
            messages = [*messages, call, answer(call)][-WINDOW:]

    DBOS.launch()
    agent()


def langgraph():
    """With its delta channel, which is its fastest way to keep a long history."""
    from langchain_core.messages import AIMessage
    from langgraph.channels import DeltaChannel
    from langgraph.checkpoint.sqlite import SqliteSaver
    from langgraph.graph import START, StateGraph
    from langgraph.prebuilt import ToolNode

    def extended(messages, writes):
        return messages + [message for write in writes for message in write]

    class State(TypedDict):
        messages: Annotated[list, DeltaChannel(extended)]

    def ask(state):
        n = watch.next_page()
        return {"messages": [AIMessage("", tool_calls=[{"id": f"c{n}", "name": "read", "args": {"n": n}}])]}

    watch = Stopwatch()
    graph = StateGraph(State).add_node("model", ask).add_node("tools", ToolNode([read]))
    graph.add_edge(START, "model").add_edge("model", "tools").add_edge("tools", "model")
    saver = SqliteSaver(sqlite3.connect(watch.folder / "langgraph.db", check_same_thread=False))
    settings = {"configurable": {"thread_id": "bench"}, "recursion_limit": 10**6}
    graph.compile(checkpointer=saver).invoke({"messages": [("user", "go")]}, settings, durability="sync")


def strands():
    from strands import Agent, tool
    from strands.agent.conversation_manager import SlidingWindowConversationManager
    from strands.models import Model
    from strands.session import FileSessionManager

    class Scripted(Model):
        structured_output = update_config = None

        def get_config(self):
            return {}

        async def stream(self, *_, **__):
            n = watch.next_page()
            for event in (
                {"messageStart": {"role": "assistant"}},
                {"contentBlockStart": {"start": {"toolUse": {"toolUseId": f"c{n}", "name": "read"}}}},
                {"contentBlockDelta": {"delta": {"toolUse": {"input": json.dumps({"n": n})}}}},
                {"contentBlockStop": {}},
                {"messageStop": {"stopReason": "tool_use"}},
            ):
                yield event

    watch = Stopwatch()
    Agent(
        Scripted(),
        tools=[tool(read)],
        conversation_manager=SlidingWindowConversationManager(WINDOW, per_turn=True),
        session_manager=FileSessionManager("bench", storage_dir=str(watch.folder)),
        callback_handler=None,
    )("go")


if __name__ == "__main__":
    {contender.__name__: contender for contender in (supervisor, dbos, langgraph, strands)}[sys.argv[1]]()
