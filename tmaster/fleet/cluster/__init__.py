"""Several masters on one database: what each hears, says and leaves to the leader."""
