"""The `tmaster` command. Nothing here imports Twisted."""
