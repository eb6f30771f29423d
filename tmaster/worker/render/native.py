"""What renders without an installed Salt, by name."""

from . import external, filters, functions, pipeline

FUNCTIONS = functions.FUNCTIONS
CALLER_FUNCTIONS = (*FUNCTIONS, "event.fire", "event.fire_master", "event.send")
FILTERS = tuple(sorted([*filters.FILTERS, "load_yaml"]))  # Beside Jinja's own.
SALTS_FILTERS = filters.ONLY_IN_SALT
TESTS = tuple(sorted(filters.TESTS))
RENDERERS = tuple(sorted(pipeline.RENDERERS))
EXTERNAL_PILLARS = tuple(sorted(external.EXTERNAL_PILLARS))
TOPS = ("ext_nodes",)
