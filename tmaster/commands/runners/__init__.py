"""The runners that are native."""
