"""`config.*`: the master's options, and files among its includes. A change counts from the next reload or start."""

import os
from collections.abc import Callable
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

import yaml

from tmaster.access.functions import BadArguments, Functions
from tmaster.commands.runners import arguments
from tmaster.commands.runners.config import visible_options
from tmaster.config.loader import load_config
from tmaster.config.model import Config
from tmaster.errors import ConfigError, TmasterError
from tmaster.runtime.threads import Threads
from tmaster.runtime.turns import Turns
from tmaster.sansio.salt_yaml import load_yaml
from tmaster.storage.files.disk import confine, make_folder, read_regular, write_atomically

_APPLIED = "zz-applied"  # The last include wins.
_MAX_FILE_BYTES = 16 * 1024 * 1024

Change = Callable[[bytes], dict[Any, Any]]


class ConfigWheel:
    def __init__(self, current: Callable[[], Config], threads: Threads) -> None:
        self._current = current
        self._threads = threads
        self._writing = Turns(1)

    def register(self, functions: Functions) -> None:
        functions.add_wheel("config.values", lambda: visible_options(self._current()), secret=True)
        functions.add_wheel("config.apply", self.apply)
        functions.add_wheel("config.update_config", self.update_config)

    async def apply(self, key: Any, value: Any) -> None:
        """In a file of its own, so that the main file keeps its comments."""
        name = arguments.text("key", key)
        await self._write(_APPLIED, lambda before: {**(load_yaml(before) or {}), name: value})

    async def update_config(self, file_name: Any, yaml_contents: Any) -> str:
        name = arguments.text("file_name", file_name)
        options = load_yaml(yaml_contents) if isinstance(yaml_contents, str) else yaml_contents
        await self._write(name, lambda before: arguments.mapping("yaml_contents", options))
        return f"Wrote {name}.conf"

    async def _write(self, name: str, change: Change) -> None:
        async with self._writing:
            await self._threads.run(_write_include, self._current(), f"{name}.conf", change)


def _write_include(config: Config, name: str, change: Change) -> None:
    """Takes the change back if the master would not start with it."""
    if config.source is None:
        raise TmasterError("this master was not configured from a file")
    folder, pattern = os.path.split(config.source.parent / str(config.opts["default_include"]))
    path = confine(folder, name)
    if "/" in name or name.startswith(".") or not fnmatchcase(name, pattern):
        raise BadArguments(f"The master would not read {name!r:.200}: default_include asks for {pattern!r}.")
    before = read_regular(path, _MAX_FILE_BYTES) if path.exists() else None
    content = yaml.safe_dump(change(before or b""), default_flow_style=False, allow_unicode=True).encode()
    make_folder(Path(folder), 0o755)
    # Stock tools of other accounts read the configuration, so it is as open as the main file and no more.
    mode = (config.source if before is None else path).stat().st_mode & 0o664
    write_atomically(path, content, mode=mode, sync=True)
    try:
        load_config(config.source)
    except ConfigError as error:
        if before is None:
            path.unlink()
        else:
            write_atomically(path, before, mode=mode, sync=True)
        raise TmasterError(f"nothing was changed, since the master would not start: {error}") from None
