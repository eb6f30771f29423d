"""What runs in child processes only: rendering, custom modules, the Salt helper and git."""
