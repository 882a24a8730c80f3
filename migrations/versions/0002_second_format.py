"""A run may have no goal file, and may have a parent and a branch."""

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
