"""Carries out orchestrations and rollouts, so that they outlast the master. `sansio/runs` has their rules.

- `log` keeps one run's state in step with its stored log, and `service` knows them all.
- `executor` takes one run through its steps, with `jobs`, `sweeps`, `calls` and `waits` for the kinds of step.
- `control` is what operators may do to a run or a job, and `runners` has Salt's `state.*` runners.
"""
