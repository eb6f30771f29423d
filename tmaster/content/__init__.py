"""Files and pillar, as the reactor sees them."""
