"""A request's way through the master: open, verify, dispatch, seal."""
