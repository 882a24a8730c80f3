"""One agent's view of its history, and the order in which it is shaped before each request."""

import hashlib
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from supervisor.conversation.managers import (
    BeforeModelCallEvent,
    ContextWindowOverflowError,
    ConversationManager,
    HookRegistry,
    MessageAddedEvent,
)
from supervisor.conversation.messages import Message, ToolCall, estimate_tokens
from supervisor.conversation.references import Fetch, adopted, reference_to, resolved, restated, with_pointer
from supervisor.conversation.results import READER, Clearing, capped, noted
from supervisor.conversation.structure import Unit, flaw, lost, merge, paired, split, units_of, view_of
from supervisor.errors import SetupError


@dataclass(frozen=True, slots=True)
class Setting:
    """What a view is made for. When `agent`, `model` or `tools` differ from the stored ones, it is a takeover."""

    goal: str
    tools: tuple[str, ...]
    context_window: int
    overhead: int = 0
    """The estimate of the system prompt and the tools' schemas."""
    agent: str = ""
    model: str = ""
    max_result_tokens: int | None = None
    clearing: Clearing | None = None


class View:
    """Between reductions it only grows at its end, and a step's work does not depend on the history's length."""

    def __init__(self, setting: Setting, manager: ConversationManager) -> None:
        self.setting = setting
        self.manager = manager
        self.messages: list[Message] = []
        self.window = setting.context_window
        self.seen = 0
        """The `seq` of the newest message added."""
        self.unsaved = False
        """Whether the history and the last `record` are no longer enough to build this view again."""
        self.pending: list[Message] = []
        """What has been added since the last `prepare`."""
        self._hooks = HookRegistry()
        self._through = 0
        self._briefing = 0
        self._inherited = 0
        self._goal: str | None = None  # a digest of the one that the first message states
        self._current_goal = digest(setting.goal)
        self._takeover = True
        self._notes_due = True
        self._correction = 0  # the provider's count, less our estimate
        self._measured = False
        self._manage(lambda _: manager.register_hooks(self._hooks))

    @property
    def projected(self) -> int:
        return self._estimate() + self._correction

    def add(self, messages: Iterable[Message]) -> None:
        """Take the history's next messages. They join the view at the next `prepare`."""
        for message in messages:
            self.pending.append(message)
            self.seen = message.seq or self.seen

    def begin(self, briefing: int) -> None:
        """Pin this briefing, and what a person says after it, in place of the last one."""
        if briefing != self._briefing:
            self._briefing, self.unsaved = briefing, True
            self.messages = merge(map(self._pinned, split(self.messages)))

    def prepare(self) -> list[Message]:
        """What to send now. Every call added so far must have had its chance of a result."""
        added = self._admit()
        if self._takeover:
            self._take_over()
        if self._notes_due:
            self._write_notes()
        if self._goal != self._current_goal:
            self._restate_goal()
        if self.messages[-1].role == "user":
            self._clear()
            self._manage(lambda view: self._announce(added, view))
            self._manage(lambda view: self._hooks.invoke_callbacks(self._before_call(view)))
        return self.messages

    def shrink(self, limit: int | None, size: int | None) -> None:
        """Get strictly smaller, or raise. The refusal may have named the `limit` and the request's `size`."""
        before = self._estimate()
        size = max(size or self.projected, limit or 0, 1)
        self._correction, self.unsaved = size - before, True
        self.window = max(1, min(self.window, limit or size))
        error = ContextWindowOverflowError(room=before * self.window // size - self.setting.overhead)
        self._rewrite(map(self._capped, units_of(self.messages)))
        try:
            self._manage(lambda view: self.manager.reduce_context(view, error), may_overflow=True)
        except ContextWindowOverflowError:
            if self._estimate() >= before:
                raise
        if self._estimate() >= before:
            raise ContextWindowOverflowError(f"{type(self.manager).__name__} made the view no smaller")

    def forget_limit(self) -> None:
        """Go back to the configured window, as a person may now give the server a larger one."""
        self.window, self.unsaved = self.setting.context_window, True

    def record(self) -> dict[str, Any]:
        """The view as of the last `prepare`, as small JSON."""
        return {
            "made_for": self._identity(),
            "goal": self._goal,
            "window": self.window,
            "briefing": self._briefing,
            "inherited": self._inherited,
            "through": self._through,
            "correction": self._correction,
            "removed": self.manager.removed_message_count,
            "pieces": [reference_to(piece) for piece in split(self.messages)],
        }

    def restore(self, record: Mapping[str, Any], fetch: Fetch) -> None:
        """Then add the messages after `seen`."""
        self.seen = self._through = record["through"]
        self._briefing, self._inherited, self._goal = record["briefing"], record["inherited"], record["goal"]
        self.manager.removed_message_count = record["removed"]
        self._takeover = record["made_for"] != self._identity()
        if not self._takeover:
            self.window, self._correction = record["window"], record["correction"]
        pieces = resolved(record["pieces"], fetch, goal=self.setting.goal, readable=READER in self.setting.tools)
        self.messages = merge(map(self._pinned, pieces))

    def _identity(self) -> dict[str, Any]:
        setting = self.setting
        return {"agent": setting.agent, "model": setting.model, "tools": [*setting.tools], "overhead": setting.overhead}

    def _estimate(self) -> int:
        return estimate_tokens(self.messages) + self.setting.overhead

    def _admit(self) -> list[Message]:
        """Append the new messages. Returns those that no request has carried yet."""
        new, self.pending, self._through = self.pending, [], self.seen
        readable = READER in self.setting.tools
        units = paired([with_pointer(message) if readable else message for message in new])
        # Only the provider's last count matters, and each calibration weighs the whole view.
        last_counted = next((unit for unit in reversed(units) if unit[0].context_tokens), None)
        for unit in units:
            first, *answers = self._capped(unit)
            self._append([self._pinned(first)])
            if unit is last_counted and first.context_tokens:
                self._calibrate(first.context_tokens)
            self._append(answers)
        replies = [place for place, message in enumerate(new) if message.role == "assistant"]
        return new[max(replies, default=0) :]

    def _append(self, pieces: list[Message]) -> None:
        if len(pieces) == 1 and self.messages and self.messages[-1].role != pieces[0].role:
            self.messages.append(pieces[0])
        elif pieces:
            self.messages[-1:] = merge([*self.messages[-1:], *pieces])

    def _calibrate(self, counted: int) -> None:
        estimate = self._estimate()
        # A count far below ours comes from a server that shortens prompts in silence.
        self._measured = counted >= estimate / 2
        self._correction = counted - estimate if self._measured else 0

    def _pinned(self, piece: Message) -> Message:
        said = piece.role == "user" and not piece.results and piece.kind in (None, "edited")
        pinned = said and 0 < self._briefing <= (piece.seq or 0)
        return piece if piece.pinned == pinned else replace(piece, pinned=pinned)

    def _capped(self, unit: Unit) -> Unit:
        cap = self.setting.max_result_tokens
        if cap is None and self.manager.should_truncate_results:
            cap = self.window // 4
        return unit if cap is None else capped(unit, cap)

    def _take_over(self) -> None:
        self._takeover, self._inherited, self.unsaved = False, self._through, True
        self._correction, self._measured = 0, False
        self._rewrite(map(self._capped, units_of(self.messages)))

    def _write_notes(self) -> None:
        def rewritten(unit: Unit) -> Unit:
            def unavailable(call: ToolCall) -> bool:
                inherited = (unit[0].seq or 0) <= self._inherited
                return call.kind is None or (inherited and call.name not in self.setting.tools)

            return noted(unit, unavailable)

        *older, newest = units_of(self.messages)
        self._rewrite([*map(rewritten, older), newest])
        self._notes_due = rewritten(newest) is not newest

    def _restate_goal(self) -> None:
        """The first briefing stays for good, so it must not go on stating a goal that has been changed."""
        [first, *others], *rest = units_of(self.messages)
        changed = self._goal is not None or self.setting.goal.strip() not in first.text
        if changed and first.seq != self._briefing:
            self._rewrite([[restated(self.setting.goal, first.seq), *others], *rest])
        self._goal, self.unsaved = self._current_goal, True

    def _clear(self) -> None:
        clearing = self.setting.clearing
        if clearing and (projected := self.projected) > clearing.trigger:
            urgent = projected > getattr(self.manager, "compression_threshold", 1) * self.window
            units = units_of(self.messages)
            if (after := clearing.apply(units, self.manager.pin_first, urgent=urgent)) != units:
                self._rewrite(after)

    def _announce(self, added: list[Message], view: list[Message]) -> object:
        for message in added:
            self._hooks.invoke_callbacks(MessageAddedEvent(message, view))
        return self.manager.apply_management(view)  # type: ignore[func-returns-value]

    def _before_call(self, view: list[Message]) -> BeforeModelCallEvent:
        return BeforeModelCallEvent(view, self.projected, self.window, self.setting.overhead, self._measured)

    def _manage(self, act: Callable[[list[Message]], object], *, may_overflow: bool = False) -> None:
        """Let the manager work on a copy, and take the result only if it is a valid view."""
        name, view = type(self.manager).__name__, list(self.messages)
        try:
            # Returning the new list is the natural slip, and ignoring it would leave the view unmanaged.
            view = returned if isinstance(returned := act(view), list) else view
            if view == self.messages:
                return
            earlier = {piece.seq: piece for piece in split(self.messages)}
            view = merge(self._pinned(adopted(piece, earlier)) for piece in split(view))
        except Exception as error:
            if may_overflow and isinstance(error, ContextWindowOverflowError):
                raise
            raise SetupError(f"The conversation manager {name} failed: {error!r}. Mend it, then resume.") from error
        if breach := flaw(view) or lost(self.messages, view, self.manager.pin_first):
            raise SetupError(f"The conversation manager {name} made an invalid view: {breach}. Mend it, then resume.")
        self._become(view)

    def _rewrite(self, units: Iterable[Unit]) -> None:
        self._become(view_of(units))

    def _become(self, view: list[Message]) -> None:
        if view != self.messages:
            before = self._estimate()
            self.messages, self.unsaved, self._measured = view, True, False
            self._correction = self._correction * self._estimate() // before


def digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:16]
