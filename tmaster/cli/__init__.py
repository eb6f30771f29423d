"""The `tmaster` command. `main` picks the subcommand, which is the module of that name.

    parser, session, targets    flags, and the client that they describe
    terminal, output/, report   what is shown, made safe for a terminal
    exits, signals              how a command ends
    keyring, checks/            the work behind `key` and `check`

It reaches a running master only through `client/`. Twisted is slow to load, so only `check` and `store` import it, or
anything above `storage/`, and only once they run.
"""
