"""Tells a program whose tools cannot work here from one whose commands merely fail."""

import json
import re

from supervisor.conversation.messages import ToolCall

_LONGEST_COMPLAINT = 2000
_EXIT_CODE = re.compile(r"\AExit code:? \d+")


class ToolHealth:
    """Tools are dead when each call was refused, or failed in the same words whatever it asked for."""

    def __init__(self) -> None:
        self.refused: set[str] = set()
        """The ids of calls that were not allowed to run. A program may say so only at its end."""
        self._calls: dict[str, tuple[int, str, bool]] = {}

    def note(self, call: ToolCall, output: str, *, is_error: bool) -> None:
        asked = hash(json.dumps([call.name, call.input]))
        said = _EXIT_CODE.sub("", output[:_LONGEST_COMPLAINT]).strip()
        self._calls[call.id] = (asked, said, is_error and len(output) <= _LONGEST_COMPLAINT)

    @property
    def complaint(self) -> str | None:
        """What the tools say, if they are dead."""
        ran = [call for call_id, call in self._calls.items() if call_id not in self.refused]
        if not ran:
            return next((said or "refused" for _, said, _ in self._calls.values()), None)
        requests, answers, failed = map(set, zip(*ran, strict=True))
        if all(failed) and len(requests) > 1 and len(answers) == 1:
            return ran[0][1] or None
        return None
