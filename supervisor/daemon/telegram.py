"""Hearing answers in Telegram, by long polling, so that no port is opened."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from anyio.from_thread import start_blocking_portal
from structlog.typing import FilteringBoundLogger
from telegram import Bot, CallbackQuery, Message, Update
from telegram.error import TelegramError

from supervisor.api import Supervisor
from supervisor.errors import StorageError, SupervisorError
from supervisor.model.text import clip, one_line
from supervisor.reports.by_telegram import LONGEST_TEXT, REFERENCE, USERS, Telegram
from supervisor.reports.links import Button

POLL_SECONDS = 30
LONGEST_BACKOFF = 60
LONGEST_POP_UP = 200
_HELP = "To answer a run, reply in words to the message that asked, or press one of its buttons."


class TelegramListener:
    """Telegram keeps an update until a later poll confirms it, and we poll again only once it has been acted on.

    So a crash loses no answer. It may bring one a second time, which then changes nothing.
    """

    def __init__(self, supervisor: Supervisor, settings: Telegram, log: FilteringBoundLogger) -> None:
        self._supervisor = supervisor
        self._settings = settings
        self._log = log
        self._offset = 0
        self._failures = 0

    @contextmanager
    def listening(self) -> Iterator[None]:
        with start_blocking_portal() as portal:
            task = portal.start_task_soon(self._listen)
            try:
                yield
            finally:
                task.cancel()

    async def _listen(self) -> None:
        while True:
            try:
                async with self._settings.bot() as bot:
                    await self._poll(bot)
            except Exception as error:  # the network, the token or the database: any may be mended while we wait
                if not self._failures:
                    self._log.warning("telegram_failed", reason=str(error))
                await asyncio.sleep(min(LONGEST_BACKOFF, 2 ** min(self._failures, 10)))
                self._failures += 1

    async def _poll(self, bot: Bot) -> None:
        kinds = [Update.MESSAGE, Update.CALLBACK_QUERY]
        while True:
            for update in await bot.get_updates(self._offset, timeout=POLL_SECONDS, allowed_updates=kinds):
                try:
                    await self._hear(bot, update)
                except StorageError:
                    raise
                except Exception as error:  # one update must not hold up all that follow it
                    self._log.warning("telegram_failed", reason=str(error))
                self._offset = update.update_id + 1
            if self._failures:
                self._failures = 0
                self._log.info("telegram_recovered")

    async def _hear(self, bot: Bot, update: Update) -> None:
        if not (user := update.effective_user):
            return
        if user.id not in self._settings.users:
            self._log.info("telegram_ignored", reason=f"User {user.id} is not in ${USERS}.")
        elif update.callback_query:
            await self._on_button(update.callback_query)
        elif update.message:
            await self._on_message(bot, update.message)

    async def _on_button(self, query: CallbackQuery) -> None:
        button, run_id, escalation_id = (query.data or "").split("/")
        said = await self._press(Button(button), run_id, escalation_id)
        with suppress(TelegramError):  # it ends the button's spinner, and is refused for a press of some time ago
            await query.answer(one_line(said, LONGEST_POP_UP))
        if isinstance(query.message, Message):  # or it is too old to reply to
            await query.message.reply_text(said, do_quote=True)

    async def _on_message(self, bot: Bot, message: Message) -> None:
        asked = message.reply_to_message
        ours = asked is not None and asked.from_user is not None and asked.from_user.id == bot.id
        if asked and ours and message.text and (found := REFERENCE.search(asked.text or "")):
            await message.reply_text(await self._press(Button.RESUME, found[1], found[2], message.text), do_quote=True)
        elif ours or message.chat.type == message.chat.PRIVATE:
            await message.reply_text(_HELP)

    async def _press(self, button: Button, run_id: str, escalation_id: str, message: str = "") -> str:
        try:
            return await asyncio.to_thread(self._supervisor.press, button, run_id, escalation_id, message)
        except StorageError:
            raise
        except SupervisorError as error:
            return clip(str(error), LONGEST_TEXT // 2)
