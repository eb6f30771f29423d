"""What the master knows of its minions: keys, data, jobs and events."""
