"""The console in real Chromium: `make browser`."""
