"""What renders without an installed Salt, by name."""

from tmaster.worker.custom import master_grains

from . import external, filters, functions, pipeline

FUNCTIONS = functions.FUNCTIONS
CALLER_FUNCTIONS = (*FUNCTIONS, *master_grains.FUNCTIONS, *master_grains.EVENT_FUNCTIONS)
FILTERS = tuple(sorted([*filters.FILTERS, "http_query", "load_yaml", "method_call"]))  # Beside Jinja's own.
SALTS_FILTERS = filters.ONLY_IN_SALT
TESTS = tuple(sorted(filters.TESTS))
RENDERERS = tuple(sorted(pipeline.RENDERERS))
EXTERNAL_PILLARS = tuple(sorted(external.EXTERNAL_PILLARS))
TOPS = ("ext_nodes",)
