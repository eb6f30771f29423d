"""Stores in Salt's own layout, which stock tools read and change too."""
