"""Sending a notification to an Apprise URL. For ntfy it comes with buttons, which post to the web server."""

import json
import os
import re
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import quote, urlencode

from supervisor.errors import RefusedError, SupervisorError, require_extra
from supervisor.goal.values import expand
from supervisor.reports.fitting import fitted
from supervisor.reports.links import button_secret, buttons_of, web_url

if TYPE_CHECKING:
    from apprise import Apprise, NotifyBase

# Apprise counts characters, and more than these. Past them, ntfy refuses the text or turns it into an attachment.
_NTFY_BYTES, _NTFY_ESCAPED = 4000, 5500
_STATUS = re.compile(r"error=(\d{3})")  # how its plugins log an HTTP status, which it reports in no other way
_TRY_IT = "Try the URL with: apprise -vv -b test URL"


def send_by_apprise(target: dict[str, str], event: dict[str, Any], home: Path) -> None:
    require_extra("apprise", "notify", "A notification URL")
    import apprise

    url = expand(target["url"], os.environ)
    if index := target.get("index"):
        url = " ".join(url.split()[int(index) : int(index) + 1])
    sender = sender_for(url, event, home)
    is_ntfy = any(map(_is_ntfy, sender))
    room = min(service.body_maxlen for service in sender) - len(event["title"]) - 2

    def fits(text: str) -> bool:
        too_large = is_ntfy and (len(text.encode()) > _NTFY_BYTES or len(json.dumps(text)) > _NTFY_ESCAPED)
        return len(text) <= room and not too_large

    with sender.notify(
        fitted(event, fits),
        title=event["title"],
        notify_type=apprise.NotifyType.SUCCESS if event["event"] == "succeeded" else apprise.NotifyType.WARNING,
        body_format=apprise.NotifyFormat.TEXT,
    ) as result:
        if result:
            return
        status = next((int(found[1]) for entry in result.logs() if (found := _STATUS.search(entry.message))), 0)
    kind = RefusedError if 400 <= status < 500 and status not in (408, 429) else SupervisorError
    raise kind(f"The service did not take it{f' (HTTP {status})' if status else ''}. {_TRY_IT}")


def sender_for(url: str, event: dict[str, Any], home: Path) -> "Apprise":
    """Apprise says which services `url` names: it may be a list with commas, or the web address of a topic."""
    from apprise import Apprise

    sender = Apprise()
    for service in services_of(url):
        if _is_ntfy(service) and event.get("url"):
            sender.add(_with_buttons(service.url(), event, home))  # type: ignore[no-untyped-call]
        else:
            sender.add(service)
    return sender


def services_of(url: str) -> "Apprise":
    """It sends nothing."""
    require_extra("apprise", "notify", "A notification URL")
    from apprise import Apprise

    if not (services := Apprise()).add(url):
        raise SupervisorError(f"Apprise does not accept the URL. One for ntfy is ntfys://HOST/TOPIC. {_TRY_IT}")
    return services


def _is_ntfy(service: "NotifyBase") -> bool:
    return service.service_name == "ntfy"


def _with_buttons(url: str, event: dict[str, Any], home: Path) -> str:
    """What the URL itself says of `click` or `actions` comes first."""
    actions = [
        {
            "action": "http",
            "label": label,
            "url": f"{web_url()}/answer/{event['run_id']}/{event['escalation_id']}/{button}",
            "method": "POST",
            "body": button_secret(home, event["escalation_id"]),
            "clear": True,
        }
        for button, label in buttons_of(event).items()
    ]
    ours = {"click": event["url"], "actions": actions and json.dumps(actions)}
    added = {name: value for name, value in ours.items() if value and not re.search(f"[?&]{name}=", url)}
    return f"{url}{'&' if '?' in url else '?'}{urlencode(added, quote_via=quote)}"
