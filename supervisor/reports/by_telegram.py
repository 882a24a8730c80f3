"""Our Telegram bot: its settings, and the messages that it sends. The daemon listens for the answers."""

import asyncio
import os
import re
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from supervisor.errors import RefusedError, SetupError, SupervisorError, require_extra
from supervisor.reports.fitting import fitted
from supervisor.reports.links import buttons_of

if TYPE_CHECKING:
    from telegram import Bot

TOKEN, USERS = "SUPERVISOR_TELEGRAM_TOKEN", "SUPERVISOR_TELEGRAM_USERS"
CHAT, URL = "SUPERVISOR_TELEGRAM_CHAT", "SUPERVISOR_TELEGRAM_URL"
LONGEST_TEXT = 4096
"""In UTF-16 code units."""

# A reply quotes the message that it answers, so nothing need be remembered. Each of ours ends with a line of our own.
_FOOTER = "Reply to answer. [{run_id}/{escalation_id}]"
REFERENCE = re.compile(r"\nReply to answer\. \[(\w+)/(\w+)\]\Z")
_NO_ANSWER = "[supervisor]"


@dataclass(frozen=True)
class Telegram:
    token: str = field(repr=False)
    users: frozenset[int]
    """Those who are heard."""
    url: str

    def bot(self) -> "Bot":
        from telegram import Bot

        return Bot(self.token, base_url=f"{self.url}/bot")


def telegram_settings() -> Telegram | None:
    """None if there is no bot. Raises if there is one that cannot work."""
    if not (token := os.environ.get(TOKEN, "").strip()):
        return None
    require_extra("telegram", "telegram", "Telegram")
    if not re.fullmatch(r"[0-9]+:[\w-]+", token, re.ASCII):
        raise SetupError(f"${TOKEN} is no bot's token, which looks like 123456:ABC-def. Copy it again from @BotFather.")
    users = _listed(USERS)
    if not users or not all(user.isascii() and user.isdecimal() for user in users):
        raise SetupError(f"Set ${USERS} to the numeric ids of those who may answer, separated by spaces. No @names.")
    return Telegram(token, frozenset(map(int, users)), (os.environ.get(URL) or "https://api.telegram.org").rstrip("/"))


def telegram_chats() -> list[str]:
    """A user's private chat has that user's id."""
    return (_listed(CHAT) or _listed(USERS)) if os.environ.get(TOKEN, "").strip() else []


def send_by_telegram(chat: str, event: dict[str, Any]) -> None:
    if not (settings := telegram_settings()):
        raise SetupError(f"${TOKEN} is not set.")
    from telegram import InlineKeyboardButton, InlineKeyboardMarkup, error

    head = f"{event['title']}\n\n"
    footer = _FOOTER.format_map(event) if "escalation_id" in event else _NO_ANSWER
    text = head + fitted(event, lambda text: len((head + text).encode("utf-16-le")) // 2 <= LONGEST_TEXT, footer)
    row = [
        InlineKeyboardButton(label, callback_data=f"{button}/{event['run_id']}/{event['escalation_id']}")
        for button, label in buttons_of(event).items()
    ]
    markup = InlineKeyboardMarkup([row]) if row else None

    async def send() -> None:
        async with settings.bot() as bot:
            # With no parse mode an agent's words stay text, and with no preview Telegram visits none of its links.
            await bot.send_message(chat, text, reply_markup=markup, disable_web_page_preview=True)

    try:
        asyncio.run(send())
    except (error.BadRequest, error.Forbidden, error.InvalidToken, error.ChatMigrated) as refusal:
        raise RefusedError(
            f"Telegram refused it: {refusal.message.rstrip('.')}. Check the token, and that {chat} has sent /start."
        ) from refusal
    except error.TelegramError as failure:
        raise SupervisorError(f"Telegram did not take it: {failure}") from failure


def _listed(variable: str) -> list[str]:
    return list(dict.fromkeys(os.environ.get(variable, "").replace(",", " ").split()))
