"""One `build_*` function for each area of the master, which `services.assemble` calls in order.

Wiring only joins: it picks classes, gives each its collaborators, and lists the area's services, chores, commands and
reloaders. It starts nothing, so `tmaster check` and a reload can build a whole master just to find its mistakes.
"""
