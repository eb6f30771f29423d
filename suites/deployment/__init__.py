"""What a site does once in a while: upgrades, failovers, monitoring."""
