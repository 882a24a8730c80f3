"""What a page says of the last action. Each update words it anew, so it is shown only while it is true."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from urllib.parse import urlencode

from supervisor.api import Supervisor
from supervisor.errors import NotFoundError
from supervisor.model.run import ENDED, LIVE, Run, Status
from supervisor.model.text import plain
from supervisor.web.questions import untold

_STOPS = {"pause": Status.PAUSED, "cancel": Status.CANCELLED}


@dataclass(frozen=True)
class Notice:
    run: Run
    did: str
    saved: str
    """The checkpoint that undoes a restore."""
    into: str
    """The branch that a merge went into."""
    warnings: Sequence[str]
    """What its command would have printed."""

    @property
    def query(self) -> str:
        return urlencode({"did": self.did, "run": self.run.id, "saved": self.saved, "into": self.into})


def outcome_of(supervisor: Supervisor, query: Mapping[str, str], warnings: Mapping[str, list[str]]) -> Notice | None:
    if "did" not in query:
        return None
    try:
        run = supervisor.get(plain(query.get("run", "")))
    except NotFoundError:
        return None
    saved = query.get("saved", "")
    outcome = Notice(
        run, query["did"], saved if saved.isalnum() else "", query.get("into", ""), warnings.get(run.id, ())
    )
    return outcome if _holds(supervisor, outcome) else None


def _holds(supervisor: Supervisor, outcome: Notice) -> bool:
    run = outcome.run
    match outcome.did:
        case "resume":
            return run.status in LIVE or bool(outcome.saved)
        case "start":
            return run.status in LIVE and bool(outcome.warnings)
        case "drop":
            return bool(outcome.warnings)
        case "accept" | "revise":
            return run.status in LIVE
        case "merge" | "merge-nothing":
            return bool(run.branch and re.fullmatch(r"\S{1,200}", outcome.into))
        case "tell":
            return run.status not in ENDED and bool(run.has_children or untold(supervisor, run))
        case "pause" | "cancel":
            return _STOPS[outcome.did] in (run.status, run.requested)
    return False
