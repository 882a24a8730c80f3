"""What a run's model would be sent next."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import cast

from supervisor.agents.builtin.history import StoredView, stored_view, view_key
from supervisor.conversation.messages import Message
from supervisor.engine import storage
from supervisor.errors import SupervisorError
from supervisor.goal.agents import BuiltinSpec
from supervisor.model.run import Run
from supervisor.store.database import Store
from supervisor.store.records import fetch_messages, load_state, read_messages


def load_view(store: Store, run: Run) -> StoredView:
    """With the fate of every message, so it reads the whole history."""
    if view := _view(store, run, None):
        return view
    raise SupervisorError(f"Only the built-in agent has a view, and run {run.id} has {run.agent}.")


def fates_of(store: Store, run: Run, shown: Sequence[Message]) -> Mapping[int, str]:
    """What has become of some messages, without reading all that lies between them and the stored view."""
    view = _view(store, run, shown) if shown else None
    return view.fates if view else {}


def _view(store: Store, run: Run, shown: Sequence[Message] | None) -> StoredView | None:
    state = storage.load(store, run)
    if not state.agent.can.has_view:
        return None
    record = load_state(store, run.id, storage.agent_key(view_key()))
    through = record["through"] if record and shown else 0
    history = [message for message in shown or () if (message.seq or 0) <= through]
    history += [stored.message for stored in read_messages(store, run.id, history="", after=through)]
    fetch = partial(fetch_messages, store, run.id)
    return stored_view(cast(BuiltinSpec, state.agent), state.goal, record, history, fetch)
