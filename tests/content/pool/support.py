"""What the tests of workers and of automation share."""

import tempfile
import textwrap
from pathlib import Path
from shutil import rmtree

from tmaster.app.wiring.base import Base
from tmaster.config.loader import config_from_mapping
from tmaster.fleet.events import EventBus
from tmaster.runtime.metrics import Metrics
from tmaster.runtime.tasks import Tasks
from tmaster.runtime.threads import InlineThreads


def new_folder(case):
    folder = Path(tempfile.mkdtemp(prefix="tm-"))
    case.addCleanup(rmtree, folder)
    return folder


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(textwrap.dedent(text))
    return path


def base_of(folder, clock, **options):
    options = {"root_dir": folder, "id": "m_master", "tmaster": {"salt_helper": {"enabled": False}}, **options}
    metrics, threads = Metrics(), InlineThreads()
    events = EventBus(clock, metrics)
    return Base(config_from_mapping(options), clock, metrics, Tasks(clock, metrics), events, *[threads] * 4)


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except OSError:
        return False
