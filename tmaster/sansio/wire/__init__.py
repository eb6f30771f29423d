"""What travels between minions, tools and the master. No I/O."""
