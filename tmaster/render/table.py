"""Every task that a worker runs. Each is `function(context, payload)`, imported when it is first called."""

from collections.abc import Mapping

TASKS: Mapping[str, str] = {
    "pillar": "tmaster.render.tasks:compile_pillar",
    "pillar.show": "tmaster.render.tasks:show_pillar",
    "pillar.top": "tmaster.render.tasks:show_top",
    "tops": "tmaster.render.tasks:master_tops",
    "render": "tmaster.render.tasks:render_file",
    # One name for each kind, since each task has its own share of the workers.
    **{
        f"site.{kind}": "tmaster.render.site_tasks:call"
        for kind in ("module", "runner", "wheel", "returner", "auth", "engine", "process")
    },
}
