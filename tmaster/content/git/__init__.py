"""Copies of git repositories. `reader` and `fetcher` import pygit2 and no Twisted; the rest is the other way round."""
