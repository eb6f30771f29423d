"""The configuration: read as Salt reads it, and turned into typed values once."""
