"""What minions reach as `salt://`: folders, git repositories and pushed files."""
