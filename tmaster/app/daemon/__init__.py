"""What only `twistd tmaster` does, and an embedded master never does: log files, signals, limits, the account.

`plugin` is the service around the master. It may import `app/` and all below it, but not `services.py`.
"""
