"""The REST API, the event stream, health, metrics and the console. It imports `commands/`, `access/` and all below.

`server.py` holds the connections and their limits, and `resources.py` leads each request to its route. The other
modules list routes. A handler does nothing to the fleet except through `access.Operations`, and shows no more than the
caller's `access.View`. Only a master with `tmaster.web.port` imports this package.
"""
