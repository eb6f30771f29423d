"""What the master keeps. Store methods block, so callers run them in threads."""
