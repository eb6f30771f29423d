"""What the master knows of minions, keys and jobs, a page at a time. Each answer is cut down to the caller's View."""
