import json
import os
from pathlib import Path

import tmaster

from ...config.support import folder_with
from ...ports import free_port

# For a child that is to import this same copy of tmaster.
ENVIRONMENT = {**os.environ, "PYTHONPATH": str(Path(tmaster.__file__).absolute().parents[1])}


def site_with(case, files=(), **options):
    """A folder with `master` in it, which keeps everything there. `{root}` in an option stands for the folder."""
    root = folder_with(case, dict(files))
    ret_port, publish_port = free_port(), free_port()
    settings = {"root_dir": "{root}", "interface": "127.0.0.1", "ret_port": ret_port, "publish_port": publish_port}
    settings |= {"id": "master", "pki_dir": "pki", "cachedir": "cache", "sock_dir": "run", "log_file": "log/master"}
    settings |= {"pidfile": "master.pid", "tmaster": {"salt_helper": {"enabled": False}}}
    settings |= {"file_roots": {"base": ["{root}/states"]}, "pillar_roots": {"base": ["{root}/pillar"]}}
    (root / "master").write_text(json.dumps(settings | options, indent=1).replace("{root}", str(root)))
    return root


def snapshot(root):
    return {path: path.lstat().st_ctime_ns for path in [root, *root.rglob("*")]}
