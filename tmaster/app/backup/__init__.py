"""`tmaster backup` and `tmaster restore`. Both work on the stores, and neither needs the master."""
