"""A run may have no goal file, and may have a parent, a branch and a pool. Spend is kept by agent and day."""

import json
import zlib
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    for name in ("project", "branch", "commit", "change", "pull_request"):
        op.add_column("runs", sa.Column(name, sa.Text()))
    op.execute("UPDATE runs SET project = workspace")
    with op.batch_alter_table("runs") as runs:
        runs.alter_column("project", existing_type=sa.Text(), nullable=False)
        runs.add_column(sa.Column("checks", sa.JSON(), nullable=False, server_default="[]"))
        runs.add_column(sa.Column("tests_changed", sa.JSON(), nullable=False, server_default="[]"))
        runs.alter_column("goal_file", existing_type=sa.Text(), nullable=True)
        runs.add_column(sa.Column("kind", sa.Text()))
        runs.add_column(sa.Column("parent_id", sa.Text()))
        runs.add_column(sa.Column("task_key", sa.Text()))
    op.create_index("ix_runs_parent_id_status", "runs", ["parent_id", "status"])
    is_child = sa.text("parent_id IS NOT NULL")
    op.create_index(
        "one_run_per_task",
        "runs",
        ["parent_id", "task_key"],
        unique=True,
        sqlite_where=is_child,
        postgresql_where=is_child,
    )
    for name in ("digest", "held_by"):
        op.add_column("schedules", sa.Column(name, sa.Text()))
    _add_charges()
    _add_pools()


def _add_pools() -> None:
    for name, kind in (("pool", sa.Text()), ("origin", sa.Text()), ("announced_at", sa.DateTime())):
        op.add_column("runs", sa.Column(name, kind))
    op.drop_index("one_unfinished_run_per_goal", "runs")
    for name, host, pool in (
        ("one_unfinished_run_per_goal", "host", "NULL"),
        ("one_pooled_run_per_goal", "origin", "NOT NULL"),
    ):
        where = sa.text(f"status NOT IN ('succeeded', 'cancelled') AND pool IS {pool}")
        op.create_index(name, "runs", [host, "goal_file"], unique=True, sqlite_where=where, postgresql_where=where)
    op.create_table(
        "pool_hosts",
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("pool", sa.Text(), nullable=False),
        sa.Column("slots", sa.Integer(), nullable=False),
        sa.Column("daily_tokens", sa.Double()),
        sa.Column("daily_cost_usd", sa.Double()),
        sa.Column("seen_at", sa.DateTime(), nullable=False),
        sa.Column("up_until", sa.DateTime(), nullable=False),
        sa.PrimaryKeyConstraint("name", name="pk_pool_hosts"),
    )
    op.create_table(
        "log_lines",
        sa.Column("number", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        sa.Column("run_id", sa.Text(), nullable=False),
        sa.Column("event", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("number", name="pk_log_lines"),
        sa.ForeignKeyConstraint(["run_id"], ["runs.id"], name="fk_log_lines_run_id", ondelete="CASCADE"),
    )
    op.create_index("ix_log_lines_run_id_number", "log_lines", ["run_id", "number"])


def _add_charges() -> None:
    charges = op.create_table(
        "charges",
        sa.Column("run_id", sa.Text(), nullable=False),
        sa.Column("day", sa.Text(), nullable=False),
        sa.Column("agent", sa.Text(), nullable=False),
        sa.Column("project", sa.Text(), nullable=False),
        sa.Column("tokens", sa.BigInteger(), nullable=False),
        sa.Column("cost_usd", sa.Double(), nullable=False),
        sa.Column("last_at", sa.DateTime(), nullable=False),
        sa.PrimaryKeyConstraint("run_id", "day", "agent", name="pk_charges"),
    )
    runs = sa.text("SELECT id, project, agent, tokens_used, cost_usd, updated_at FROM runs")
    rows: dict[tuple[str, str, str], dict[str, Any]] = {}
    for run in op.get_bind().execute(runs.columns(updated_at=sa.DateTime())).all():
        for agent, at, tokens, cost in _spent_by(run):
            day = at.astimezone().date().isoformat()
            empty = {"run_id": run.id, "day": day, "agent": agent, "project": run.project, "tokens": 0, "cost_usd": 0}
            row = rows.setdefault((run.id, day, agent), empty)
            row["tokens"] += tokens
            row["cost_usd"] += cost
            row["last_at"] = at.astimezone(UTC).replace(tzinfo=None)
    op.bulk_insert(charges, [row for row in rows.values() if row["tokens"] or row["cost_usd"]])


def _spent_by(run: sa.Row[Any]) -> Iterator[tuple[str, datetime, int, float]]:
    """Each attempt names its agent and its time. What no attempt holds was spent in the iteration under way."""
    tokens_left, cost_left, updated_at = run.tokens_used, run.cost_usd, run.updated_at.replace(tzinfo=UTC)
    bodies = sa.text("SELECT body FROM attempts WHERE run_id = :run ORDER BY iteration")
    for body in op.get_bind().scalars(bodies, {"run": run.id}):
        try:
            attempt = json.loads(body if body.startswith(b"{") else zlib.decompress(body))
            at = datetime.fromisoformat(attempt["timestamp"])
        except (ValueError, KeyError, zlib.error):  # one damaged row must not keep the database from opening
            continue
        tokens, cost = min(tokens_left, attempt.get("tokensUsed", 0)), min(cost_left, attempt.get("costUsd", 0))
        tokens_left, cost_left = tokens_left - tokens, round(cost_left - cost, 10)
        yield attempt.get("agent", run.agent), at, tokens, cost
    if tokens_left or cost_left:
        yield run.agent, updated_at, tokens_left, cost_left
