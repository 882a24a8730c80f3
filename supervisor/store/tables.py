"""The schema. A change here needs a new migration; a test holds the two together."""

import json
import zlib
from datetime import UTC, datetime
from typing import Any

from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    Column,
    DateTime,
    Dialect,
    Double,
    ForeignKey,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    TypeDecorator,
    UniqueConstraint,
    text,
)

REVISION = "0003"
_OF_ITS_FILE = "status NOT IN ('succeeded', 'cancelled') AND issue IS NULL"


class Moment(TypeDecorator[datetime]):
    """Stored as UTC, because SQLite would drop an offset silently."""

    impl = DateTime
    cache_ok = True

    def process_bind_param(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value and value.astimezone(UTC).replace(tzinfo=None)

    def process_result_value(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value and value.replace(tzinfo=UTC)


class Packed(TypeDecorator[Any]):
    """A JSON object: as it is when short, so that SQL can read it, and through zlib from 1 KB."""

    impl = LargeBinary
    cache_ok = True

    def process_bind_param(self, value: Any, dialect: Dialect) -> bytes:
        data = json.dumps(value, separators=(",", ":")).encode()
        return data if len(data) < 1024 else zlib.compress(data, 1)

    def process_result_value(self, value: bytes | None, dialect: Dialect) -> Any:
        return value and json.loads(value if value.startswith(b"{") else zlib.decompress(value))


# A migration on SQLite rebuilds its table, and loses any constraint that has no name.
metadata = MetaData(
    naming_convention={
        "pk": "pk_%(table_name)s",
        "fk": "fk_%(table_name)s_%(column_0_name)s",
        "uq": "uq_%(table_name)s_%(column_0_N_name)s",
        "ix": "ix_%(table_name)s_%(column_0_N_name)s",
    }
)


def _run_id(**options: Any) -> Column[str]:
    return Column("run_id", Text, ForeignKey("runs.id", ondelete="CASCADE"), **options)


def _partial_index(name: str, *columns: str, where: str, unique: bool = True) -> Index:
    return Index(name, *columns, unique=unique, sqlite_where=text(where), postgresql_where=text(where))


runs = Table(
    "runs",
    metadata,
    Column("id", Text, primary_key=True),
    Column("goal", Text, nullable=False),
    Column("goal_file", Text),
    Column("workspace", Text, nullable=False),
    Column("project", Text, nullable=False),
    Column("branch", Text),
    Column("commit", Text),
    Column("change", Text),
    Column("pull_request", Text),
    Column("issue", Text),
    Column("following", Text),
    Column("looked_at", Moment),
    Column("follow_key", Text),
    Column("follow_stamp", Text),
    Column("host", Text, nullable=False),
    Column("pool", Text),
    Column("origin", Text),
    Column("announced_at", Moment),
    Column("agent", Text, nullable=False),
    Column("kind", Text),
    Column("parent_id", Text),
    Column("task_key", Text),
    Column("status", Text, nullable=False),
    Column("trigger", Text),
    Column("detached", Boolean, nullable=False),
    Column("waiting_until", Moment),
    Column("waiting_for", Text),
    Column("result", Text),
    Column("verified", Boolean, nullable=False),
    Column("evidence", JSON(none_as_null=True)),
    Column("notes", JSON, nullable=False, server_default="[]"),
    Column("files", JSON, nullable=False, server_default="{}"),
    Column("checks", JSON, nullable=False, server_default="[]"),
    Column("tests_changed", JSON, nullable=False, server_default="[]"),
    Column("trend", JSON, nullable=False),
    # Totals, and the caps in force.
    Column("iterations", BigInteger, nullable=False),
    Column("tokens_used", BigInteger, nullable=False),
    Column("cost_usd", Double, nullable=False),
    Column("estimated", Boolean, nullable=False),
    Column("seconds_used", Double, nullable=False),
    Column("max_iterations", BigInteger),
    Column("token_budget", BigInteger),
    Column("cost_budget", Double),
    Column("time_budget", Double),
    # Ownership. Each transition raises the epoch; each of the owner's commits raises `commits`.
    Column("epoch", BigInteger, nullable=False),
    Column("commits", BigInteger, nullable=False),
    Column("pid", Integer),
    Column("crashes", Integer, nullable=False),
    Column("last_seq", BigInteger, nullable=False),
    # How commands reach the owner: the status that a person asks for, and the newest guidance.
    Column("requested", Text),
    Column("last_guidance", Integer, nullable=False),
    Column("created_at", Moment, nullable=False, index=True),
    Column("updated_at", Moment, nullable=False),
    Index(None, "status", "created_at"),
    Index(None, "parent_id", "status"),
    _partial_index("one_run_per_task", "parent_id", "task_key", where="parent_id IS NOT NULL"),
    _partial_index("one_holder_per_workspace", "host", "workspace", where="status IN ('running', 'waiting')"),
    _partial_index("one_unfinished_run_per_goal", "host", "goal_file", where=f"{_OF_ITS_FILE} AND pool IS NULL"),
    _partial_index("one_pooled_run_per_goal", "origin", "goal_file", where=f"{_OF_ITS_FILE} AND pool IS NOT NULL"),
    _partial_index("one_run_per_issue_or_request", "follow_key", where="follow_key IS NOT NULL"),
)

# The labelling for which each issue has had its run. Pruning leaves these rows.
issues = Table(
    "issues",
    metadata,
    Column("key", Text, primary_key=True),
    Column("labelled_at", Moment, nullable=False),
)

# A run's larger values, apart from its row so that a step does not write them again.
state = Table(
    "state",
    metadata,
    _run_id(primary_key=True),
    Column("key", Text, primary_key=True),
    Column("value", JSON, nullable=False),
)

# What a check or a reviewer gave on a tree. A plan's tasks share their plan's, until it ends.
results = Table(
    "results",
    metadata,
    _run_id(primary_key=True),
    Column("key", Text, primary_key=True),
    Column("body", Packed, nullable=False),
    Column("created_at", Moment, nullable=False),
)

attempts = Table(
    "attempts",
    metadata,
    _run_id(primary_key=True),
    Column("iteration", BigInteger, primary_key=True),
    Column("checkpoint_before", Text),
    Column("checkpoint", Text),
    Column("check_passed", Boolean),
    Column("body", Packed, nullable=False),
    Index(None, "run_id", "checkpoint"),
)

messages = Table(
    "messages",
    metadata,
    _run_id(primary_key=True),
    Column("seq", BigInteger, primary_key=True),
    Column("history", Text, nullable=False),
    Column("iteration", BigInteger, nullable=False),
    Column("body", Packed, nullable=False),
)

escalations = Table(
    "escalations",
    metadata,
    Column("id", Text, primary_key=True),
    _run_id(nullable=False, index=True),
    Column("iteration", BigInteger, nullable=False),
    Column("trigger", Text, nullable=False),
    Column("reason", Text, nullable=False),
    Column("summary", Text, nullable=False),
    Column("command", Text, nullable=False),
    Column("created_at", Moment, nullable=False),
    Column("closed_at", Moment),
    _partial_index("one_open_escalation_per_run", "run_id", where="closed_at IS NULL"),
)

guidance = Table(
    "guidance",
    metadata,
    _run_id(primary_key=True),
    Column("number", Integer, primary_key=True),
    Column("text", Text, nullable=False),
    Column("created_at", Moment, nullable=False),
)

# A row stands until it is delivered. Some belong to no run.
notifications = Table(
    "notifications",
    metadata,
    Column("id", Text, primary_key=True),
    Column("run_id", Text),
    Column("host", Text, nullable=False),
    Column("target", JSON, nullable=False),
    Column("event", JSON, nullable=False),
    Column("tries", Integer, nullable=False),
    Column("error", Text),
    Column("due_at", Moment, nullable=False),
)

schedules = Table(
    "schedules",
    metadata,
    Column("id", Text, primary_key=True),
    Column("host", Text, nullable=False),
    Column("goal_file", Text, nullable=False),
    Column("schedule", JSON, nullable=False),
    Column("path", Text, nullable=False),
    Column("next_at", Moment, nullable=False),
    Column("last_at", Moment),
    Column("last_result", Text),
    Column("digest", Text),
    Column("held_by", Text),
    Column("label", Text),
    UniqueConstraint("host", "goal_file"),
)

daemons = Table(
    "daemons",
    metadata,
    Column("host", Text, primary_key=True),
    Column("variables", JSON, nullable=False),
    Column("heartbeat_at", Moment, nullable=False),
)

pool_hosts = Table(
    "pool_hosts",
    metadata,
    Column("name", Text, primary_key=True),
    Column("pool", Text, nullable=False),
    Column("slots", Integer, nullable=False),
    Column("daily_tokens", Double),
    Column("daily_cost_usd", Double),
    Column("seen_at", Moment, nullable=False),
    Column("up_until", Moment, nullable=False),
)

# Only of a pool's runs. Any other run's log is a file.
log_lines = Table(
    "log_lines",
    metadata,
    Column("number", BigInteger().with_variant(Integer, "sqlite"), primary_key=True),
    _run_id(nullable=False),
    Column("event", Packed, nullable=False),
    Index(None, "run_id", "number"),
)

daily_spend = Table(
    "daily_spend",
    metadata,
    Column("day", Text, primary_key=True),
    Column("tokens", BigInteger, nullable=False),
    Column("cost_usd", Double, nullable=False),
    Column("notified", Boolean, nullable=False),
)

# What one agent spent for one run on one day. A child's spend stands under its plan, and pruning leaves these rows.
charges = Table(
    "charges",
    metadata,
    Column("run_id", Text, primary_key=True),
    Column("day", Text, primary_key=True),
    Column("agent", Text, primary_key=True),
    Column("project", Text, nullable=False),
    Column("tokens", BigInteger, nullable=False),
    Column("cost_usd", Double, nullable=False),
    Column("last_at", Moment, nullable=False),
)
