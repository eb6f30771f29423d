"""Reads and fetches git repositories. The only importer of pygit2."""
