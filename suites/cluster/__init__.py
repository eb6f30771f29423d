"""Several masters in memory on a real PostgreSQL: one fleet, and what outages do to it. Run with trial."""
