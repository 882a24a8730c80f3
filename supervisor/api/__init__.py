"""All that a person can ask or do, once. The commands, the pages, the daemon and your own programs come here."""

from supervisor.api.supervisor import Supervisor
from supervisor.store.records import StoredMessage
from supervisor.store.schedules import StoredSchedule

__all__ = ["StoredMessage", "StoredSchedule", "Supervisor"]
