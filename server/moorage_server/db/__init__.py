"""SQL: tables, migrations, transactions and wake-ups between replicas."""
