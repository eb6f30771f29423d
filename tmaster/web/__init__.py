"""The REST API, the event stream, health, metrics and the console."""
