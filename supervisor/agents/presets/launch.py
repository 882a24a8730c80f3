"""One launch of a program: its stream is stored, metered and guarded as it comes."""

import re
import time
from collections.abc import Iterable
from dataclasses import asdict, replace
from datetime import timedelta
from typing import Any

from supervisor.agents.presets import events
from supervisor.agents.presets.diagnosis import RELOAD, Cause, Diagnosis, diagnose, no_price, no_tools
from supervisor.agents.presets.events import Activity, Event, Failure, Usage
from supervisor.agents.presets.fields import Fields
from supervisor.agents.presets.meter import Meter
from supervisor.agents.presets.preset import Preset
from supervisor.agents.presets.recorder import Recorder
from supervisor.agents.protocol import Ending, Iteration, Reply
from supervisor.conversation.messages import Message
from supervisor.process.executor import Finished
from supervisor.spend import NOTHING, Spend
from supervisor.text import duration, one_line

_LONGEST_LINE = 32_000_000
_LOGGED_LINES = 200
# A program may be refreshing its login, so its first retries are worth waiting for.
_HOPELESS_RETRIES = 3
# A short outage is left to the program's own retries, because stopping it loses its context.
_SHORT_WAIT = timedelta(minutes=1)
_SESSION_ID = re.compile(r"\w[\w.-]{0,127}")
_MAIN = ""


class Launch:
    def __init__(self, preset: Preset, iteration: Iteration, *, session_key: str | None, needs_price: bool) -> None:
        """With a `session_key`, the session is saved under it for the next launch."""
        self.diagnosis: Diagnosis | None = None
        """The program's latest error, unless its provider has answered since."""
        self._preset, self._spec, self._iteration = preset, preset.context.spec, iteration
        self._needs_price = needs_price
        self._session_key, self._session = session_key, preset.context.session
        earlier = Usage(**iteration.load(session_key)["usage"]) if session_key and self._session else Usage()
        self._meter = Meter(
            self._spec.model or "", self._spec.prices, briefing=iteration.briefing.text, earlier=earlier
        )
        self._charged = NOTHING
        self._recorders: dict[str, Recorder] = {}
        self._refused: set[str] = set()
        self._finish: events.Finish | None = None
        self._looping = ""
        self._worked = self._mid_step = False
        self._retries, self._last_retry = 0, 0.0
        self._logged_lines = 0

    def run(self) -> Reply:
        executor = self._iteration.executor
        defaults = {name: value for name, value in self._preset.environment().items() if name not in executor.env}
        finished = executor.with_env(defaults).run(
            [self._spec.preset, *self._preset.arguments()],
            stdin=_as_prompt(self._iteration.briefing.text),
            timeout=self._spec.timeout,
            idle_timeout=self._spec.idle_timeout,
            stop=self._must_stop,
            on_line=self._on_line,
            on_error_line=self._on_error_line,
            merge=False,
            max_line=_LONGEST_LINE,
        )
        self._take(self._preset.close(finished.exit_code))
        explained = self.diagnosis and self.diagnosis.cause is not Cause.OTHER
        if finished.ending == "exited" and not (explained or self._worked or self._finish):
            # It never began, so nothing on stderr can be the words of its work.
            diagnosis = self._diagnose(Failure(finished.errors))
            self.diagnosis = self.diagnosis if diagnosis.cause is Cause.OTHER else diagnosis
        self._settle(finished)
        reply = self._judge(finished)
        main = self._recorder(_MAIN)
        repeated = main.bounded(self._finish.text) if self._finish else ""
        return replace(reply, text=repeated or main.last_words, reason=executor.mask(reply.reason))

    def _on_line(self, line: str) -> None:
        if event := Fields.parse(line):
            self._take(self._preset.read(event))
        else:
            self._show(line)

    def _on_error_line(self, line: str) -> None:
        self._show(line)
        self._take(self._preset.read_error(line))

    def _show(self, line: str) -> None:
        if line.strip() and self._logged_lines < _LOGGED_LINES:
            self._logged_lines += 1
            self._iteration.log.info("output", line=one_line(line, 500))

    def _take(self, happened: Iterable[Event]) -> None:
        for event in happened:
            match event:
                case events.Session():
                    self._begin(event)
                case events.FinalUsage() | events.PartialUsage() | events.Total():
                    self._meter.count(event)
                    self._store()
                case events.Refused():
                    self._refused.add(event.id)
                case Failure():
                    self._fail(event)
                case events.Progress():
                    self._recover()
                case events.Finish():
                    self._finish = event
                    if self.diagnosis and self.diagnosis.retrying:
                        self.diagnosis = None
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
            self._recorders[history] = Recorder(self._iteration.new_guard(), self._iteration.executor.mask)
        return self._recorders[history]

    def _recover(self) -> None:
        self.diagnosis, self._finish, self._retries = None, None, 0

    def _diagnose(self, failure: Failure) -> Diagnosis:
        return diagnose(failure, self._iteration.now(), self._preset.context.env.get("TZ", ""))

    def _fail(self, failure: Failure) -> None:
        diagnosis = self._diagnose(failure)
        if failure.retrying:
            self._retries, self._last_retry = self._retries + 1, time.monotonic()
            self._iteration.log.warning("retrying", reason=diagnosis.message)
        # A program's closing words on an error are often vaguer than its first.
        if self.diagnosis and not self.diagnosis.retrying and (failure.retrying or diagnosis.cause is Cause.OTHER):
            return
        self.diagnosis = diagnosis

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
        if not (self._session_key and self._session):
            return None
        return {self._session_key: {"id": self._session, "usage": asdict(self._meter.session)}}

    def _settle(self, finished: Finished) -> None:
        for history, recorder in self._recorders.items():
            for message in recorder.close():
                self._store(message, history)
        rest = self._meter.provisional
        if self._worked and not (finished.ok or self._finish or self.diagnosis):
            rest = replace(rest, estimated=True)  # A request may have been under way.
        self._iteration.provisional = NOTHING
        if rest != NOTHING:
            self._iteration.save(self._state(), rest)
        if self._meter.unpriced is not None:
            self._iteration.log.warning("unpriced", reason=no_price(self._preset.title, self._meter.unpriced))

    def _must_stop(self) -> bool:
        self._take(self._preset.poll())
        return bool(self._looping) or self._lacks_price() or self._retries_in_vain() or self._iteration.halted()

    def _lacks_price(self) -> bool:
        return self._needs_price and self._meter.unpriced is not None

    def _retries_in_vain(self) -> bool:
        diagnosis, retry_silence = self.diagnosis, self._preset.retry_silence
        if not (diagnosis and diagnosis.retrying):
            return False
        if diagnosis.retry_at:
            return diagnosis.retry_at - self._iteration.now() > _SHORT_WAIT
        if diagnosis.cause in (Cause.LOGIN, Cause.CREDIT, Cause.SETTINGS) and self._retries >= _HOPELESS_RETRIES:
            return True
        silent = retry_silence is not None and time.monotonic() - self._last_retry > retry_silence
        return silent or diagnosis.cause is Cause.USAGE_LIMIT

    def _judge(self, finished: Finished) -> Reply:
        called = {call for recorder in self._recorders.values() for call in recorder.called}
        cut_short = finished.ending == "stopped" and not (self._finish or self._looping)
        if self._lacks_price():
            return Reply(
                Ending.ENVIRONMENT, reason=f"{no_price(self._preset.title, self._meter.unpriced or '')} {RELOAD}"
            )
        if cut_short and self._iteration.halted():
            return Reply(Ending.HALTED)
        # An error of no known kind may be one that the program got over, or its complaint at being stopped.
        excused = self._finish or finished.ending != "exited"
        if self.diagnosis and not self._looping and not (self.diagnosis.cause is Cause.OTHER and excused):
            return self.diagnosis.reply(self._preset)
        if called and called <= self._refused:
            return Reply(Ending.ENVIRONMENT, reason=no_tools(self._preset))
        if self._looping:
            return Reply(Ending.LOOPING, reason=self._looping)
        return self._judge_exit(finished)

    def _judge_exit(self, finished: Finished) -> Reply:
        title, code = self._preset.title, finished.exit_code
        # A program that has had its last word and then lingers has still finished.
        if (self._finish and finished.ending != "exited") or (finished.ok and (self._finish or self._worked)):
            return Reply(Ending.FINISHED)
        if finished.ending == "timeout":
            return Reply(Ending.TIMED_OUT, reason=f"{title} reached its timeout of {duration(self._spec.timeout or 0)}")
        if finished.ending == "idle":
            return Reply(Ending.TIMED_OUT, reason=f"{title} was silent for {duration(self._spec.idle_timeout or 0)}")
        if finished.ending == "stopped":
            return Reply(Ending.HALTED)
        last_lines = "\n".join(
            (finished.errors.strip() or ("" if self._worked else finished.output)).splitlines()[-12:]
        )
        if code in (126, 127) and not self._worked:
            reason = f"{title} could not be started ({one_line(last_lines)}). To install it: npm install -g "
            return Reply(Ending.ENVIRONMENT, reason=reason + self._preset.package)
        what = f"exited with code {code}" if code else "ended without a reply"
        return Reply(Ending.CRASHED, reason=f"{title} {what}\n{last_lines[-2000:]}".strip())


def _as_prompt(briefing: str) -> str:
    """A prompt that begins with a sign, such as `/usage`, can be taken for a command to the program itself."""
    return briefing if re.match(r"\s*[\w#]", briefing) else f"Your briefing:\n\n{briefing}"
