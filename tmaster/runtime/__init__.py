"""Building blocks for services: threads, batching, supervision, metrics."""
