"""Asks the installed Salt whether it really has what only Salt can run."""

import tempfile
from collections.abc import Sequence

from tmaster.config.installed_salt import ask_once
from tmaster.config.model import Config


def ask_salt(config: Config, python: str, names: Sequence[tuple[str, str]]) -> tuple[str, list[str]]:
    """Its release, and for each kind and name why it lacks that, or "". Raises TmasterError.

    Salt gets empty folders, so that it writes nothing of the master's and runs none of the site's modules.
    """
    with tempfile.TemporaryDirectory(prefix="tmaster-") as scratch:
        opts = {name: value for name, value in config.site_opts().items() if not name.endswith(("_dirs", "include"))}
        opts |= {name: f"{scratch}/{name}" for name in ("cachedir", "extension_modules", "pki_dir", "sock_dir")}
        site = {"config_file": "", "mirror": scratch, "folders": {"utils": []}}
        answer = ask_once(python, "", "absent", {"opts": opts | {"root_dir": "/"}, "site": site, "names": names})
    return answer["release"], answer["reasons"]
