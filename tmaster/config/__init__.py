"""The configuration: read as Salt reads it, and turned into typed values once.

    sources     reads the main file and its includes, and remembers where each value was written
    loader      the whole way: `sdb` references, `paths`, `identity`, then each section, with every mistake at once
    schema      how an option is declared; each section is a dataclass in a file named after its subject
    model       `Config`, which holds the sections, and `changes`, which compares two for a reload
    catalogue   every option of Salt's, so that `mistakes` can name one that is set and not honoured
    manual      writes the tables of docs/configuration.md

It imports only `sansio/` and `errors.py`, and no Twisted: the command and the workers load it too.
"""
