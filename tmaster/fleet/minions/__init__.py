"""What the master knows about each minion."""
