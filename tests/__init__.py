import gc

# Each master is a large graph with cycles, and at the default the collector takes a tenth of the suite's time.
gc.set_threshold(50_000)
