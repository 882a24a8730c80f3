"""The ways from a notification back to its run: the link to its page, and the buttons that answer it."""

import hmac
import os
import secrets
from contextlib import suppress
from enum import StrEnum
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from supervisor.errors import SetupError
from supervisor.git.durable import draft_in
from supervisor.ledger.breaker import Trigger

WEB_URL = "SUPERVISOR_WEB_URL"


class Button(StrEnum):
    RESUME = "resume"
    ACCEPT = "accept"
    CANCEL = "cancel"


def buttons_of(event: dict[str, Any]) -> dict[Button, str]:
    """Each with its label. Only an escalation has any."""
    if "escalation_id" not in event:
        return {}
    endings = {Button.ACCEPT: "Accept as it is", Button.CANCEL: "Cancel the run"}
    if event["trigger"] == Trigger.TAMPERING:  # with the files as they are, it would only stop again
        return endings
    return {Button.RESUME: "Double the cap" if event.get("new_caps") else "Resume"} | endings


def web_url() -> str | None:
    """Without a query or a login, since what people paste may be the sign-in link with its token."""
    if not (given := os.environ.get(WEB_URL, "").strip()):
        return None
    with suppress(ValueError):
        parts = urlsplit(given)
        if parts.scheme in ("http", "https") and parts.hostname:
            return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path.rstrip('/')}"
    raise SetupError(f"${WEB_URL} is no http:// or https:// address. Set it to the one at which you open the inbox.")


def page_link(run_id: str | None) -> str | None:
    """To the run's page, or to the inbox. A mistyped address costs the link, never the notification."""
    with suppress(SetupError):
        if url := web_url():
            return f"{url}/runs/{run_id}" if run_id else f"{url}/"
    return None


def button_secret(home: Path, escalation_id: str) -> str:
    """Good for that one escalation. Its key outlives a restart, and has nothing to do with the web token."""
    key = home / "buttons.key"
    if not key.exists():
        with draft_in(home) as draft, suppress(FileExistsError):  # of two that make it at once, the first wins
            draft.write(secrets.token_hex(32).encode())
            draft.flush()
            os.fsync(draft.fileno())
            os.link(draft.name, key)
    return hmac.new(key.read_bytes(), escalation_id.encode(errors="replace"), "sha256").hexdigest()
