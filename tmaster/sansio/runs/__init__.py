"""Orchestrations and rollouts, as values and rules. `automation/runs` carries them out.

A *run* is a list of steps and a log. Each entry of the log says what is about to happen or has happened, and the run's
whole state is what `RunState.apply` makes of them. So whoever reads the log, after a crash or on another master,
arrives at the same state. A rollout is a run of one step.

- `highdata` and `ordering` turn the data of SLS files into steps.
- `requisites` says whether a step is to run, and `state` which steps are due.
- `sweep` is the progress of a step that takes its minions in batches or stages.
- `judging` turns the minions' returns into a step's result, and `view` the state into what operators see.
"""
