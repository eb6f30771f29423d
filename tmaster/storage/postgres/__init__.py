"""The store that several masters share. The database is the truth, and each master keeps Salt's files as a copy."""
