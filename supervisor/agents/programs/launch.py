"""One launch of a program: its stream is stored, metered and guarded as it comes, and its ending is explained."""

import re
import time
from collections.abc import Iterable
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from typing import Any

from supervisor.agents.access import NO_RIPGREP, read_settings
from supervisor.agents.programs import events
from supervisor.agents.programs.events import Activity, Event, Failure, Fields
from supervisor.agents.programs.program import Program
from supervisor.agents.programs.recorder import Recorder, ToolHealth
from supervisor.agents.protocol import Ending, Iteration, Reply
from supervisor.agents.provider_errors import OVERSIZED, Cause, cause_of, read_reset
from supervisor.conversation.messages import Message
from supervisor.goal.agents import ProgramSpec
from supervisor.model.spend import NOTHING, Spend
from supervisor.model.text import clip, duration, one_line, plain
from supervisor.process.executor import Finished

_LONGEST_LINE = 32_000_000
_LOGGED_LINES = 200
# A program may be refreshing its login, so its first retries are worth waiting for.
_HOPELESS_RETRIES = 3
# A short outage is left to the program's own retries, because stopping it loses its context.
_SHORT_WAIT = timedelta(minutes=1)
_RENEWAL_SECONDS = 10
_SESSION_ID = re.compile(r"\w[\w.:/=+-]{0,255}")  # it may become an argument, so never one that looks like a flag
_MAIN = ""
_ACCOUNT_CAUSES = (Cause.LOGIN, Cause.CREDIT, Cause.SPEND_CAP)

# No plan has a longer period, so a later reset is a misreading.
_LONGEST_WAIT = timedelta(days=32)
RELOAD = "If you edit the goal file, resume with --reload."
_STATUS = re.compile(r'\b(?:status(?: code)?|API Error|code")[: ]+([45]\d\d)\b', re.IGNORECASE)


@dataclass(frozen=True, slots=True)
class Diagnosis:
    cause: Cause
    message: str
    retry_at: datetime | None = None
    retrying: bool = False
    final: bool = False

    def reply(self, program: Program) -> Reply:
        title, said = program.title, self.message
        match self.cause:
            case Cause.USAGE_LIMIT:
                return Reply(Ending.BUSY, reason=f"{title} has reached a usage limit: {said}", retry_at=self.retry_at)
            case Cause.BUSY:
                return Reply(Ending.BUSY, reason=f"{title}'s provider is not available: {said}", retry_at=self.retry_at)
            case Cause.LOGIN:
                reason = f"{title}'s login is missing, expired or refused ({said}). To log in, {program.login}."
            case Cause.CREDIT:
                reason = f"{title}'s account has no credit ({said}). Add credit with its provider."
            case Cause.REFUSAL:
                reason = f"{title}'s model refused to go on ({said}). Reword the goal, or use another model. {RELOAD}"
            case Cause.SPEND_CAP:
                reason = f"{title}'s account may spend no more ({said}). Raise its cap or its plan with its provider."
            case Cause.SETTINGS | Cause.MAX_TOKENS:
                reason = cannot_work(program, said)
            case Cause.OWN_CAP:
                return Reply(Ending.TIMED_OUT, reason=f"{title} stopped at its own cap: {said}")
            case _:
                return Reply(Ending.CRASHED, reason=f"{title} failed: {said}")
        return Reply(Ending.ENVIRONMENT, reason=reason)


class Launch:
    def __init__(
        self,
        program: Program,
        spec: ProgramSpec,
        iteration: Iteration,
        saved: dict[str, Any] | None,
        *,
        needs_price: bool,
    ) -> None:
        """`saved` is the session to continue, as an earlier launch stored it."""
        self._diagnosis: Diagnosis | None = None  # of the latest error, unless the provider has answered since
        self._program, self._spec, self._iteration = program, spec, iteration
        self._needs_price = needs_price
        self._session = saved["id"] if saved else None
        self._meter = program.meter(program.model, spec.prices, briefing=iteration.briefing.text, saved=saved or {})
        self._charged = NOTHING
        self._recorders: dict[str, Recorder] = {}
        self._tools = ToolHealth()
        self._finish: events.Finish | None = None
        self._looping = ""
        self._began = self._worked = self._mid_step = self._stopping = False
        self._last_event = time.monotonic()
        self._retries, self._last_retry = 0, 0.0
        self._logged_lines = 0
        self._logins = self._read_logins()

    def run(self) -> Reply:
        executor = self._iteration.executor
        finished = executor.with_env(self._program.environment()).run(
            self._program.command(),
            stdin=self._program.stdin(),
            timeout=self._spec.timeout,
            idle_timeout=self._spec.idle_timeout,
            stop=self._must_stop,
            on_line=self._on_line,
            on_error_line=self._on_error_line,
            merge=False,
            max_line=_LONGEST_LINE,
        )
        self._take(self._program.close(finished.exit_code))
        explained = self._diagnosis and self._diagnosis.cause is not Cause.OTHER
        if finished.ending == "exited" and not (explained or self._worked or self._finish):
            # It never began, so nothing on stderr can be the words of its work.
            diagnosis = self._diagnose(Failure(finished.errors))
            self._diagnosis = self._diagnosis if diagnosis.cause is Cause.OTHER else diagnosis
        self._settle(finished)
        reply = self._judge(finished)
        main = self._recorder(_MAIN)
        repeated = main.bounded(self._finish.text) if self._finish else ""
        return replace(reply, text=repeated or main.last_words, reason=executor.mask(reply.reason))

    def blames_session(self, reply: Reply) -> bool:
        """Whether a fresh session might do better: this one is lost or too long, or nothing could be done in it."""
        cause = self._diagnosis.cause if self._diagnosis else Cause.OTHER
        if cause in (Cause.LOST_SESSION, *OVERSIZED):
            return True
        return reply.ending is Ending.ENVIRONMENT and not self._worked and cause not in _ACCOUNT_CAUSES

    def _on_line(self, line: str) -> None:
        if event := Fields.parse(line):
            self._began = True
            self._take(self._program.read(event))
        else:
            self._show(line)

    def _on_error_line(self, line: str) -> None:
        self._show(line)
        self._take(self._program.read_error(line))

    def _show(self, line: str) -> None:
        if line.strip() and self._logged_lines < _LOGGED_LINES:
            self._logged_lines += 1
            self._iteration.log.info("output", line=one_line(line, 500))

    def _take(self, happened: Iterable[Event]) -> None:
        for event in happened:
            self._last_event = time.monotonic()
            match event:
                case events.Session():
                    self._begin(event)
                case _ if isinstance(event, events.Spending):
                    self._meter.count(event)
                    self._store()
                case events.Refused():
                    self._tools.refused.add(event.id)
                case Failure():
                    self._fail(event)
                case events.Progress():
                    self._recover()
                case events.Finish():
                    self._finish = event
                    if self._diagnosis and self._diagnosis.retrying:
                        self._diagnosis = None
                case events.Delegated():
                    self._record(event.name, event.activity)
                case _:
                    self._record(_MAIN, event)

    def _begin(self, session: events.Session) -> None:
        self._meter.model = session.model or self._meter.model
        if session.id != self._session and _SESSION_ID.fullmatch(session.id):
            self._session = session.id
            self._iteration.save(self._state())

    def _record(self, history: str, activity: Activity) -> None:
        recorder = self._recorder(history)
        for message in recorder.add(activity):
            from_model = message.role == "assistant"
            if from_model and history == _MAIN:
                self._recover()
            size = sum(len(str(part)) for part in message.parts)
            self._meter.estimate_from_text(size, from_model=from_model, new_step=from_model and not self._mid_step)
            self._worked, self._mid_step = True, from_model
            self._store(message, history)
        if (verdict := recorder.verdict) and verdict.stop:
            self._looping = verdict.reason
        elif verdict and verdict.warn:
            self._iteration.log.warning("guard", reason=verdict.reason)

    def _recorder(self, history: str) -> Recorder:
        if history not in self._recorders:
            self._recorders[history] = Recorder(self._iteration.new_guard(), self._iteration.executor.mask, self._tools)
        return self._recorders[history]

    def _recover(self) -> None:
        self._diagnosis, self._finish, self._retries = None, None, 0

    def _diagnose(self, failure: Failure) -> Diagnosis:
        return diagnose(failure, self._iteration.now(), self._iteration.executor.env.get("TZ", ""))

    def _fail(self, failure: Failure) -> None:
        diagnosis = self._diagnose(failure)
        if failure.retrying:
            self._retries, self._last_retry = self._retries + 1, time.monotonic()
            self._iteration.log.warning("retrying", reason=diagnosis.message)
        # A program's closing words on an error are often vaguer than its first.
        if self._diagnosis and not self._diagnosis.retrying and (failure.retrying or diagnosis.cause is Cause.OTHER):
            diagnosis = replace(self._diagnosis, final=self._diagnosis.final or failure.final)
        self._diagnosis = diagnosis

    def _store(self, message: Message | None = None, history: str = _MAIN) -> None:
        """Commit `message`, together with whatever has become known of the spend."""
        exact, provisional = self._meter.exact, self._meter.provisional
        due = Spend(exact.tokens - self._charged.tokens, exact.cost_usd - self._charged.cost_usd)
        changed = due != NOTHING or provisional != self._iteration.provisional
        self._charged, self._iteration.provisional = exact, provisional
        if message:
            self._iteration.append(message, due, history=history, state=self._state())
        elif changed:
            self._iteration.save(self._state(), due)

    def _state(self) -> dict[str, Any] | None:
        if not (self._spec.session_key and self._session):
            return None
        return {self._spec.session_key: {"id": self._session, **self._meter.to_save()}}

    def _settle(self, finished: Finished) -> None:
        for history, recorder in self._recorders.items():
            for message in recorder.close():
                self._store(message, history)
        rest = self._meter.provisional
        if self._worked and not (finished.ok or self._finish or self._diagnosis):
            rest = replace(rest, estimated=True)  # A request may have been under way.
        if not self._meter.is_complete:
            rest = replace(rest, estimated=True)
        self._iteration.provisional = NOTHING
        if rest != NOTHING:
            self._iteration.save(self._state(), rest)
        if self._meter.unpriced is not None:
            self._iteration.log.warning("unpriced", reason=no_price(self._program.title, self._meter.unpriced))

    def _must_stop(self) -> bool:
        self._take(self._program.poll())
        if self._has_result() and not self._looping:
            return time.monotonic() - self._last_event > self._program.exit_grace or self._iteration.halted()
        self._stopping = (
            self._stopping
            or bool(self._looping)
            or self._lacks_price()
            or self._retries_in_vain()
            or self._iteration.halted()
        )
        return self._stopping and self._program.cancel()

    def _has_result(self) -> bool:
        return bool(self._finish or (self._diagnosis and self._diagnosis.final))

    def _lacks_price(self) -> bool:
        return self._needs_price and self._meter.unpriced is not None

    def _retries_in_vain(self) -> bool:
        diagnosis, retry_silence = self._diagnosis, self._program.retry_silence
        if not (diagnosis and diagnosis.retrying):
            return False
        if diagnosis.retry_at:
            return diagnosis.retry_at - self._iteration.now() > _SHORT_WAIT
        if diagnosis.cause in (*_ACCOUNT_CAUSES, Cause.SETTINGS, Cause.REFUSAL) and self._retries >= _HOPELESS_RETRIES:
            return True
        silent = retry_silence is not None and time.monotonic() - self._last_retry > retry_silence
        return silent or diagnosis.cause is Cause.USAGE_LIMIT

    def _judge(self, finished: Finished) -> Reply:
        if self._lacks_price():
            reason = no_price(self._program.title, self._meter.unpriced or "")
            return Reply(Ending.ENVIRONMENT, reason=f"{reason} {RELOAD}")
        if self._stopping and not (self._finish or self._looping) and self._iteration.halted():
            return Reply(Ending.HALTED)
        diagnosis = None if self._looping else self._diagnosis
        # An error of no known cause may be one that the program got over, or its complaint at being stopped.
        if (
            diagnosis
            and diagnosis.cause is Cause.OTHER
            and (self._finish or not (diagnosis.final or finished.ending == "exited"))
        ):
            diagnosis = None
        if diagnosis and diagnosis.cause is Cause.LOGIN and self._is_login_renewed():
            return Reply(Ending.BUSY, reason=f"{self._program.title}'s login was being renewed: {diagnosis.message}")
        reply = diagnosis.reply(self._program) if diagnosis else self._judge_work(finished)
        if self._could_not_work(reply.ending):
            said = (
                diagnosis.message if diagnosis else (self._finish and self._finish.text) or self._last_lines(finished)
            )
            said = one_line(said[-400:], 400) or reply.reason or "its model was asked nothing"
            return Reply(Ending.ENVIRONMENT, reason=cannot_work(self._program, said))
        return reply

    def _read_logins(self) -> str:
        return "".join(map(read_settings, self._iteration.executor.access.logins))

    def _is_login_renewed(self) -> bool:
        """Programs in different sandboxes share no lock, so another may just have traded the token for a new one."""
        deadline = time.monotonic() + (_RENEWAL_SECONDS if "refresh" in self._logins else 0)
        while self._read_logins() == self._logins:
            if time.monotonic() >= deadline or self._iteration.halted():
                return False
            time.sleep(0.1)
        return True

    def _could_not_work(self, ending: Ending) -> bool:
        """Whatever it printed, a program that ended before its model said a word has not failed at the goal."""
        if self._worked:
            return False
        if ending is Ending.TIMED_OUT:
            return not self._began
        return ending is Ending.CRASHED or (
            ending is Ending.FINISHED and not (self._meter.exact + self._meter.provisional).tokens
        )

    def _judge_work(self, finished: Finished) -> Reply:
        title, code = self._program.title, finished.exit_code
        # A reader is meant to be refused, and may need no tool at all.
        if not self._iteration.read_only and (complaint := self._tools.complaint):
            return Reply(Ending.ENVIRONMENT, reason=no_tools(self._program, complaint))
        if self._looping:
            return Reply(Ending.LOOPING, reason=self._looping)
        # A program that has given its result and then lingers has still finished.
        if self._finish and (finished.ok or finished.ending != "exited" or not self._program.exit_code_counts):
            return Reply(Ending.FINISHED)
        if finished.ok and self._worked and self._program.exit_code_counts:
            return Reply(Ending.FINISHED)
        if finished.ending == "timeout":
            return Reply(Ending.TIMED_OUT, reason=f"{title} reached its timeout of {duration(self._spec.timeout or 0)}")
        if finished.ending == "idle":
            return Reply(Ending.TIMED_OUT, reason=f"{title} was silent for {duration(self._spec.idle_timeout or 0)}")
        if finished.ending == "stopped":
            return Reply(Ending.HALTED)
        what = f"exited with code {code}" if code else "ended without a reply"
        return Reply(Ending.CRASHED, reason=f"{title} {what}\n{self._last_lines(finished)}".strip())

    def _last_lines(self, finished: Finished) -> str:
        printed = finished.errors.strip() or ("" if self._began else finished.output)
        return "\n".join(printed.splitlines()[-12:])[-2000:]


def diagnose(failure: Failure, now: datetime, local_zone: str = "") -> Diagnosis:
    message = plain(clip(failure.message, 8000))
    stated = _STATUS.search(message)
    status = failure.status or (int(stated[1]) if stated else 0)
    cause, decisive = cause_of(status, message)
    reset = failure.retry_at or read_reset(message, now, local_zone)
    if reset and cause in (Cause.CREDIT, Cause.OTHER):
        cause = Cause.USAGE_LIMIT  # What ends by itself needs no person.
    if failure.retrying and cause is Cause.OTHER:
        cause = Cause.BUSY  # The program itself expects it to pass.
    retry_at = reset if reset and now < reset < now + _LONGEST_WAIT else None
    said = one_line(decisive, 400) or (f"HTTP {status}" if status else "it gave no reason")
    return Diagnosis(cause, said, retry_at, failure.retrying, failure.final)


def cannot_work(program: Program, said: str) -> str:
    return f"{program.title} cannot work as it is set up ({said}). {program.remedy} {RELOAD}"


def no_tools(program: Program, said: str) -> str:
    remedy = NO_RIPGREP if "ripgrep" in said.lower() else f"Check {program.permissions}. {RELOAD}"
    return (
        f"{program.title} was refused every tool that it called, or none of them can run here "
        f"({one_line(said, 400)}). {remedy}"
    )


def no_price(title: str, model: str) -> str:
    which = f"the model {one_line(model)}" if model else "its model"
    return (
        f"{title} reports no cost and no price is known for {which}, so its cost cannot be counted or held to a "
        "budget. Give the agent `prices: {input: ..., output: ...}` in dollars a million tokens, or use `token_budget`."
    )
