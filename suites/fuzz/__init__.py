"""Generated input for the parsers and the REST API."""
