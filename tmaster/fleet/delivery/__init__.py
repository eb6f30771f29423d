"""From a saved job to the publish ports."""
