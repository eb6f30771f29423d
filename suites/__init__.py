"""The slow suites, which run real processes. See README.md."""
