"""What the daemon tells systemd: that it is ready, alive or stopping. Without systemd, nothing happens."""

import os
import socket
from contextlib import suppress


def notify(message: str) -> None:
    """Send a state such as READY=1. It never raises or blocks: runs matter more than a manager that does not listen."""
    address = os.environ.get("NOTIFY_SOCKET", "")
    if address.startswith("@"):  # in Linux's abstract namespace
        address = "\0" + address[1:]
    elif not address.startswith("/"):
        return
    with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as channel:
        channel.setblocking(False)
        channel.sendto(message.encode(errors="replace"), address)


def watchdog_interval() -> float | None:
    """The seconds from one WATCHDOG=1 to the next: half of systemd's patience. None if it is not watching us."""
    if os.environ.get("WATCHDOG_PID", str(os.getpid())) != str(os.getpid()):
        return None
    try:
        microseconds = int(os.environ.get("WATCHDOG_USEC", ""))
    except ValueError:
        return None
    return microseconds / 2_000_000 if microseconds > 0 else None
