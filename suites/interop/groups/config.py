"""The configuration: read as stock Salt reads it, and `tmaster check` on a site that salt-master runs."""

import json
import signal
import socket
import sys
from pathlib import Path

from suites.harness import Group, Lab, Site, contains, equal, write_tree
from suites.harness.master import TMASTER
from suites.interop.comparisons.salt_options import options_read
from tests.ports import free_port
from tmaster.config.catalogue import read_catalogue
from tmaster.config.model import declared_options

FILES = {
    "master": """\
root_dir: {root}
cachedir: /c
sock_dir: /a/much/longer/folder
pki_dir: {root}/keys
autosign_file: lists/sign
log_file: udp://127.0.0.1:10514
include: [extra/*.conf]
replaced: {{by: main}}
numbers: [0644, 007, -010, 0x1f, 0b11, 1_000, 1:30, 08, 0o17, 1e3, 1.0e+3, y, yes, Off, ~, 2020-01-02]
first: &first {{a: 1, b: 2}}
merged: {{<<: *first, b: 3}}
environ: {{driver: env}}
looked_up: sdb://environ/LC_ALL
""",
    "master.d/a.conf": "replaced: {list: [1, 2], value: a}\nlast: a\n",
    "master.d/b.conf": "replaced: {list: [2, 3], value: b}\n",
    "extra/one.conf": "last: one\ninclude: ../nested\n",
    "nested": "last: nested\n",
}
COMPARED = """id root_dir cachedir sock_dir pki_dir pidfile token_dir syndic_dir extension_modules
autosign_file log_file key_logfile conf_file replaced numbers merged looked_up last"""
PRINT = "import json, sys; {load}; print(json.dumps({{name: opts[name] for name in sys.argv[2].split()}}))"
SALT = PRINT.format(load="import salt.config; opts = salt.config.master_config(sys.argv[1])")
OURS = PRINT.format(load="from tmaster.config.loader import load_config; opts = load_config(sys.argv[1]).opts")


def prepare(lab: Lab) -> Lab:
    return lab


config = Group("config", prepare)


@config.scenario()
def options_read_as_in_each_salt(lab: Lab) -> None:
    root = lab.new_dir("config")
    write_tree(root, {**FILES, "master": FILES["master"].format(root=root)})
    arguments = (root / "master", COMPARED)
    loading = lab.spawn(["env", "LC_ALL=C.UTF-8", sys.executable, "-c", OURS, *arguments], as_caller=True)
    ours = json.loads(loading.finish(lab.options.patience).expect().stdout)
    for line in ("3006", "3007", "3008"):
        for name, value in lab.run(lab.stock("python", line), "-c", SALT, *arguments).expect().json().items():
            equal(ours[name], value, f"{name}, as in {line}")


@config.scenario()
def every_option_of_salt_is_catalogued(lab: Lab) -> None:
    """Read from each line's source, so that a new release's option cannot be ignored in silence."""
    known = read_catalogue().effects.keys() | {path[0] for path in declared_options()}
    for line in ("3006", "3007", "3008"):
        script = "import importlib.util; print(importlib.util.find_spec('salt').submodule_search_locations[0])"
        read = options_read(Path(lab.run(lab.stock("python", line), "-c", script).expect().stdout.strip()))
        ways = {"auto_accept", "cmd_safe", "auth.enable_expanded_auth_matching", "log_handlers_dirs", "disable_runners"}
        equal(ways - read, set(), f"options that the search of {line} should have found")
        equal(sorted(read - known), [], f"options of {line} that salt_options.yaml lacks")


@config.scenario()
def the_shipped_configuration_serves_the_command(lab: Lab) -> None:
    folder = lab.new_dir("trial")
    shipped = (Path(__file__).resolve().parents[3] / "master.conf").read_text()
    ports = {"ret_port": free_port(), "publish_port": free_port()}
    write_tree(folder, {"master.conf": shipped, "master.d/ports.conf": ports})
    there = ["env", f"--chdir={folder}"]
    master = lab.spawn([*there, *TMASTER.format(config="master.conf").split()], as_caller=True)
    lab.eventually(lambda: contains(master.output, "serving zeromq on 127.0.0.1"))
    lab.spawn([*there, "tmaster", "status", "-c", "master.conf"], as_caller=True).finish(lab.options.patience).expect()
    master.terminate(lab.options.patience)
    equal(sorted(path.name for path in folder.iterdir()), ["master.conf", "master.d", "state"], "what it wrote")


@config.scenario()
def check_before_a_switch(lab: Lab) -> None:
    site = Site(lab)

    def check(status: int) -> str:
        command = lab.spawn(["tmaster", "check", "-c", site.master.config_dir], as_caller=True)
        return command.finish(lab.options.patience).expect(status).stdout

    site.master.start(stock=True)
    lab.eventually(lambda: contains(check(0), "once the running master has stopped"))
    site.master.stop()
    contains(check(0), "the master's key is")


@config.scenario()
def an_sdb_driver_that_only_salt_has(lab: Lab) -> None:
    root = lab.new_dir("sdb")
    driver = "def get(key, profile=None):\n    print('noise')\n    return profile['token'] + key"
    for line in ("3006", "3008"):
        options = {"root_dir": root, "extension_modules": "modules", "environ": {"driver": "env"}}
        options |= {"safe": {"driver": "own", "token": "sdb://environ/LC_ALL"}, "gitfs_password": "sdb://safe/git"}
        options |= {"tmaster": {"salt_helper": {"python": lab.stock("python", line)}}}
        write_tree(root, {"master": options, "modules/sdb/own.py": driver})
        argv = ["env", "LC_ALL=C.UTF-8", sys.executable, "-c", OURS, root / "master", "gitfs_password"]
        loaded = lab.spawn(argv, as_caller=True).finish(lab.options.patience).expect().json()
        equal(loaded, {"gitfs_password": "C.UTF-8git"}, f"with {line}")


@config.scenario()
def logstash_gets_the_log_and_sigterm_is_a_success(lab: Lab) -> None:
    with socket.socket(type=socket.SOCK_DGRAM) as logstash:
        logstash.bind(("127.0.0.1", 0))
        logstash.settimeout(lab.options.patience)
        handler = {"host": "127.0.0.1", "port": logstash.getsockname()[1], "version": 1, "log_level": "info"}
        helper = {"salt_helper": {"python": lab.stock("python", "3006")}}  # 3008 no longer ships this handler.
        site = Site(lab, "logstash", log_level="error", logstash_udp_handler=handler, tmaster=helper)
        master = lab.spawn(TMASTER.format(config=site.master.config_dir).split(), as_caller=True)
        while "serving " not in (line := json.loads(logstash.recv(65536)))["message"]:
            pass
        equal((line["levelname"], line["logger"], line["tags"]), ("INFO", "tmaster.daemon", ["salt"]))
    master.send(signal.SIGTERM)
    master.finish(lab.options.patience).expect(0)
