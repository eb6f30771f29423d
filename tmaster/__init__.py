"""A Salt master on Twisted."""

__version__ = "0.2.0"
