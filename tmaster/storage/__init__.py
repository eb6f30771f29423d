"""What the master keeps. The modules here are the interfaces, which `files/` and `postgres/` both implement.

Store methods block, so callers run them in threads. It imports only `runtime/`, `config/` and `sansio/`.
"""
