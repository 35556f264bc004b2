"""Records which drawings a reviewer has decided to keep."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    """Adds nullable columns, so no row is rewritten and an older gateway can still insert."""
    op.add_column("drawings", sa.Column("kept_label", sa.Text))
    op.add_column("drawings", sa.Column("kept_duplicate", sa.Boolean))
