"""What Salt calls the reactor: files that are rendered for an event, and name the jobs to start."""
