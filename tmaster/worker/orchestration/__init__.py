"""The parts of an orchestration that run the site's code, or block: each is a task of `worker/table.py`.

- `compiling` renders the SLS files into steps.
- `steps` tries a step's conditions, and runs a state on the master's own machine.
- `test_states` and `host_states` are the states that need no Salt.
"""
