"""Every task that a worker runs. Each is `function(context, payload)`, imported when it is first called."""

from collections.abc import Mapping

TASKS: Mapping[str, str] = {
    "pillar": "tmaster.worker.pillar_tasks:compile_pillar",
    "pillar.show": "tmaster.worker.pillar_tasks:show_pillar",
    "pillar.top": "tmaster.worker.pillar_tasks:show_top",
    "pillar.diff": "tmaster.worker.comparison_tasks:diff_pillar",
    "pillar.compare": "tmaster.worker.comparison_tasks:compare_with_salt",
    "tops": "tmaster.worker.pillar_tasks:master_tops",
    "render": "tmaster.worker.pillar_tasks:render_file",
    "orchestration.compile": "tmaster.worker.orchestration.compiling:compile_orchestration",
    "orchestration.prepare": "tmaster.worker.orchestration.steps:prepare_step",
    "orchestration.state": "tmaster.worker.orchestration.steps:run_state",
    "orchestration.functions": "tmaster.worker.orchestration.steps:call_functions",
    "site.log_handler": "tmaster.worker.module_tasks:deliver_logs",
    # One name for each kind, since each task has its own share of the workers.
    **{
        f"site.{kind}": "tmaster.worker.module_tasks:call"
        for kind in ("module", "runner", "wheel", "returner", "auth", "engine", "process")
    },
}
