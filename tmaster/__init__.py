"""A Salt master on Twisted."""

__version__ = "0.1.0"
