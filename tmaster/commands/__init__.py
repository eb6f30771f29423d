"""What a minion or a tool can ask for."""
