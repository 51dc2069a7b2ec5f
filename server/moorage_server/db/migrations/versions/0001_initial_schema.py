"""Initial schema"""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "exec",
        sa.Column("sandbox_id", sa.String(), nullable=False),
        sa.Column("id", sa.String(), nullable=False),
        sa.Column("number", sa.BigInteger(), nullable=False),
        sa.Column("principal", sa.String(), nullable=False),
        sa.Column("command", sa.JSON(), nullable=False),
        sa.Column("fingerprint", sa.String(), nullable=False),
        sa.Column("stdin", sa.LargeBinary(), nullable=False),
        sa.Column("created_at", sa.Float(), nullable=False),
        sa.Column("holds_until", sa.Float(), nullable=False),
        sa.Column("state", sa.String(), nullable=False),
        sa.Column("machine_id", sa.String(), nullable=True),
        sa.Column("machine_replaced", sa.Boolean(), nullable=False),
        sa.Column("cancel_asked", sa.Boolean(), nullable=False),
        sa.Column("base_revision", sa.BigInteger(), nullable=False),
        sa.Column("end", sa.String(), nullable=True),
        sa.Column("exit_code", sa.Integer(), nullable=True),
        sa.Column("signal", sa.Integer(), nullable=False),
        sa.Column("wall_seconds", sa.Float(), nullable=True),
        sa.Column("cpu_seconds", sa.Float(), nullable=True),
        sa.Column("peak_memory_bytes", sa.BigInteger(), nullable=False),
        sa.Column("output_size", sa.BigInteger(), nullable=False),
        sa.Column("output_stored_to", sa.BigInteger(), nullable=False),
        sa.Column("output_kept", sa.BigInteger(), nullable=False),
        sa.Column("commit_state", sa.String(), nullable=False),
        sa.Column("revision", sa.BigInteger(), nullable=False),
        sa.Column("conflicts", sa.JSON(), nullable=False),
        sa.Column("detail", sa.String(), nullable=False),
        sa.Column("finished_at", sa.Float(), nullable=True),
        sa.PrimaryKeyConstraint("sandbox_id", "id"),
    )
    with op.batch_alter_table("exec", schema=None) as batch_op:
        batch_op.create_index("ix_exec_order", ["sandbox_id", "number"], unique=False)
        batch_op.create_index("ix_exec_state", ["sandbox_id", "state"], unique=False)

    op.create_table(
        "exec_output",
        sa.Column("sandbox_id", sa.String(), nullable=False),
        sa.Column("exec_id", sa.String(), nullable=False),
        sa.Column("end_offset", sa.BigInteger(), nullable=False),
        sa.Column("data", sa.LargeBinary(), nullable=True),
        sa.Column("key", sa.String(), nullable=True),
        sa.PrimaryKeyConstraint("sandbox_id", "exec_id", "end_offset"),
    )
    op.create_table(
        "exec_reads",
        sa.Column("sandbox_id", sa.String(), nullable=False),
        sa.Column("exec_id", sa.String(), nullable=False),
        sa.Column("paths", sa.LargeBinary(), nullable=False),
        sa.Column("incomplete", sa.Boolean(), nullable=False),
        sa.PrimaryKeyConstraint("sandbox_id", "exec_id"),
    )
    op.create_table(
        "lease",
        sa.Column("id", sa.String(), nullable=False),
        sa.Column("sandbox_id", sa.String(), nullable=False),
        sa.Column("tenant", sa.String(), nullable=False),
        sa.Column("principal", sa.String(), nullable=False),
        sa.Column("key", sa.String(), nullable=False),
        sa.Column("active_key", sa.String(), nullable=True),
        sa.Column("owner", sa.String(), nullable=False),
        sa.Column("workspace_id", sa.String(), nullable=False),
        sa.Column("spec", sa.JSON(), nullable=False),
        sa.Column("labels", sa.JSON(), nullable=False),
        sa.Column("has_home", sa.Boolean(), nullable=False),
        sa.Column("state", sa.String(), nullable=False),
        sa.Column("reason", sa.String(), nullable=False),
        sa.Column("detail", sa.String(), nullable=False),
        sa.Column("changed_at", sa.Float(), nullable=False),
        sa.Column("generation", sa.Integer(), nullable=False),
        sa.Column("cpu", sa.Float(), nullable=False),
        sa.Column("memory_mb", sa.BigInteger(), nullable=False),
        sa.Column("gpus", sa.Integer(), nullable=False),
        sa.Column("requested_at", sa.Float(), nullable=False),
        sa.Column("ttl", sa.Float(), nullable=True),
        sa.Column("expires_at", sa.Float(), nullable=True),
        sa.Column("forget_at", sa.Float(), nullable=True),
        sa.Column("machine_id", sa.String(), nullable=True),
        sa.Column("machine_ready", sa.Boolean(), nullable=False),
        sa.Column("machines_started", sa.Integer(), nullable=False),
        sa.Column("machine_replaced", sa.Boolean(), nullable=False),
        sa.Column("unenforced_limits", sa.JSON(), nullable=False),
        sa.Column("held_cpu", sa.Float(), nullable=False),
        sa.Column("held_memory_mb", sa.BigInteger(), nullable=False),
        sa.Column("held_gpus", sa.Integer(), nullable=False),
        sa.Column("driver", sa.String(), nullable=True),
        sa.Column("fence", sa.BigInteger(), nullable=False),
        sa.Column("exec_count", sa.BigInteger(), nullable=False),
        sa.Column("syncs_asked", sa.BigInteger(), nullable=False),
        sa.Column("syncs_done", sa.BigInteger(), nullable=False),
        sa.Column("sync_failure", sa.JSON(), nullable=True),
        sa.PrimaryKeyConstraint("id"),
        sa.UniqueConstraint("tenant", "active_key", name="uq_lease_active_key"),
    )
    with op.batch_alter_table("lease", schema=None) as batch_op:
        batch_op.create_index(batch_op.f("ix_lease_driver"), ["driver"], unique=False)
        batch_op.create_index(batch_op.f("ix_lease_expires_at"), ["expires_at"], unique=False)
        batch_op.create_index(batch_op.f("ix_lease_forget_at"), ["forget_at"], unique=False)
        batch_op.create_index("ix_lease_listing", ["tenant", "requested_at"], unique=False)
        batch_op.create_index(batch_op.f("ix_lease_machine_id"), ["machine_id"], unique=False)
        batch_op.create_index("ix_lease_queue", ["state", "requested_at"], unique=False)
        batch_op.create_index(batch_op.f("ix_lease_sandbox_id"), ["sandbox_id"], unique=True)
        batch_op.create_index(batch_op.f("ix_lease_workspace_id"), ["workspace_id"], unique=False)

    op.create_table(
        "replica",
        sa.Column("id", sa.String(), nullable=False),
        sa.Column("host", sa.String(), nullable=False),
        sa.Column("expires_at", sa.Float(), nullable=False),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_table(
        "request",
        sa.Column("tenant", sa.String(), nullable=False),
        sa.Column("id", sa.String(), nullable=False),
        sa.Column("fingerprint", sa.String(), nullable=False),
        sa.Column("result", sa.JSON(), nullable=True),
        sa.Column("created_at", sa.Float(), nullable=False),
        sa.PrimaryKeyConstraint("tenant", "id"),
    )
    with op.batch_alter_table("request", schema=None) as batch_op:
        batch_op.create_index(batch_op.f("ix_request_created_at"), ["created_at"], unique=False)
