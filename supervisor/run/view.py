"""What a run's model would be sent next."""

from functools import partial

from supervisor.agents.builtin.view import StoredView, stored_view
from supervisor.conversation.messages import Message
from supervisor.errors import SupervisorError
from supervisor.goal.agents import BuiltinSpec
from supervisor.run.iteration import agent_key
from supervisor.run.standing import Standing
from supervisor.store.database import Store
from supervisor.store.records import fetch_messages, load_state, read_messages
from supervisor.store.runs import Run


def view_of(store: Store, run: Run) -> StoredView:
    standing = Standing.load(store, run)
    if not isinstance(standing.agent, BuiltinSpec):
        raise SupervisorError(
            f"Only the built-in agent has a view, and run {run.id} is worked by {run.agent}. Leave out --view."
        )

    def messages(*, after: int) -> list[Message]:
        return [stored.message for stored in read_messages(store, run.id, history="", after=after)]

    def load(key: str) -> object:
        return load_state(store, run.id, agent_key(key))

    return stored_view(standing.agent, standing.goal, load, messages, partial(fetch_messages, store, run.id))
