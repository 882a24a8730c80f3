"""A run may have no goal file."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    with op.batch_alter_table("runs") as runs:
        runs.alter_column("goal_file", existing_type=sa.Text(), nullable=True)
