"""What only `twistd tmaster` does, and an embedded master never does: logs, signals, limits, the account."""
