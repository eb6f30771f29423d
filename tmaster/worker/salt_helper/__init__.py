"""The Salt helper: a worker that runs under Salt's own interpreter, and calls what only Salt can run.

The master never imports this package. It must suit every Python that Salt 3006 does, and of tmaster it may import only
`runtime/channel.py`, whose frames it speaks.

- `script` is what the master starts, and `main` its loop.
- `installed` is the one way to Salt's modules.
- `loaders` makes Salt's loaders cheap, and `calls` runs a function in them.
- `files` serves Salt's file server back ends and fetches its git copies.
- `questions` answers what is asked before there is a master.
"""
