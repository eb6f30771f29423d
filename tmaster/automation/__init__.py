"""What the master runs of the site's own accord: its runners, engines and returners."""
