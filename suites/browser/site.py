"""A real master on loopback with simulated minions, in a process of its own.

`python -m suites.browser.site [MINIONS]` prints its address and runs until Ctrl-C. Every password is `sesame`.
"""

import contextlib
import os
import signal
import sys
import tempfile
from pathlib import Path

from suites.harness import equal
from suites.harness.process import Process
from suites.harness.stock import CHECKOUT
from suites.harness.trees import write_tree
from tests.waiting import block_until

PASSWORD = "sesame"
HOSTILE = '<img src=x onerror="window.hacked=1"><b>&amp;'
WEB = [f"web{number:02}.fra" for number in range(1, 13)]
CONNECTED = [*WEB, "db01.fra", "db02.fra", "cache01.ams", HOSTILE]
PENDING = ["web13.fra", "web14.fra", "build01.ams", "<script>window.hacked=1<script>"]
SYSTEMS = [("Debian", "12", "6.1.0-28-amd64"), ("Ubuntu", "24.04", "6.8.0-51-generic"), ("Rocky", "9.5", "5.14.0-503")]
DIFF = """\
---
+++
@@ -12,5 +12,4 @@
--- a comment
     keepalive_timeout 65;
-    ssl_protocols TLSv1.1 TLSv1.2;
+    ssl_protocols TLSv1.2 TLSv1.3;
     include /etc/nginx/conf.d/*.conf;
"""

STATES = {
    "deploy.sls": {
        "drain": {"salt.function": [{"name": "test.ping"}, {"tgt": "web01*"}]},
        HOSTILE: {"test.succeed_with_changes": [{"parallel": True}]},
        "upgrade": {"salt.function": [{"name": "state.apply"}, {"tgt": "web0*"}, {"require": ["drain"]}]},
        "roll_back": {"salt.function": [{"name": "test.ping"}, {"tgt": "web01*"}, {"onfail": ["upgrade"]}]},
        "wait": {"salt.wait_for_event": [{"name": "never"}, {"id_list": ["a"]}]},
        "open_up": {"test.nop": [{"require": ["upgrade"]}]},
    }
}


@contextlib.contextmanager
def running_site(size=40):
    """Gives the master's URL, and the file in which it logs its failures."""
    with tempfile.TemporaryDirectory() as folder:
        process = Process([sys.executable, "-m", "suites.browser.site", str(size)], Path(folder, "site"), cwd=CHECKOUT)
        try:
            block_until(lambda: process.stdout.read_text().endswith("\n") or process.status is not None, "the master")
            equal(process.status, None, f"the exit status of the master, which said {process.output!r}")
            yield process.stdout.read_text().strip(), process.stderr
        finally:
            process.send(signal.SIGTERM)
            result = process.finish(60)
        result.expect()  # It exits with 1 if it has logged a failure.


def grains(minion, number):
    system, release, kernel = SYSTEMS[number % 3]
    return {
        "id": minion,
        "os": HOSTILE if minion == HOSTILE else system,
        "osrelease": release,
        "kernelrelease": kernel,
        "saltversion": ("3007.14", "3008.4", "3006.25")[number % 5 % 3],
        "num_cpus": 2 << number % 4,
        "mem_total": 4096 << number % 4,
        "ipv4": ["127.0.0.1", f"10.0.{number // 250}.{number % 250 + 1}"],
        "locale_info": {"defaultencoding": "UTF-8", "defaultlanguage": "en_GB"},
    }


def highstate(minion):
    states = [("pkg", f"package-{n}", "installed", True, "Already installed", {}) for n in range(23)]
    if minion in WEB[:6]:
        states.append(("file", "/etc/nginx/nginx.conf", "managed", True, "File updated", {"diff": DIFF}))
    if minion == WEB[2]:
        states.append(
            ("service", "nginx", "running", False, "bind() to 0.0.0.0:443 failed: address in use", {"pid": 0})
        )
    if minion == HOSTILE:
        states.append(("file", HOSTILE, "managed", False, HOSTILE, {"diff": f"+{HOSTILE}\n", HOSTILE: [HOSTILE]}))
    return {
        f"{module}_|-{name}_|-{name}_|-{fun}": {
            "name": name,
            "result": result,
            "comment": comment,
            "changes": changes,
            "__run_num__": place,
            "__sls__": "nginx",
            "duration": 3.5 * place + 4,
        }
        for place, (module, name, fun, result, comment, changes) in enumerate(states)
    }


def config(folder):
    rights = {"admin": [".*", "@runner", "@wheel"], "intern": [{"web*": ["test.*"]}]}
    # The fuzzer gets no function that writes files, runs commands or reaches out.
    rights["fuzzer"] = [".*", {"@runner": ["jobs.list", "master.minions"]}, {"@wheel": ["key.list", "key.finger"]}]
    (folder / "passwords").write_text("".join(f"{user}:{PASSWORD}\n" for user in rights))
    clients = ["local", "local_async", "local_batch", "local_subset", "runner", "runner_async", "wheel", "wheel_async"]
    return {
        "id": "salt01.fra",
        "root_dir": str(folder),
        "interface": "127.0.0.1",
        "transport": "tcp",
        "publish_port": 0,
        "ret_port": 0,
        "file_roots": {"base": [str(write_tree(folder / "states", STATES))]},
        "pillar_roots": {"base": []},
        "external_auth": {"file": {"^filename": str(folder / "passwords"), **rights}},
        "netapi_enable_clients": clients,
        "tmaster": {"web": {"port": 0}},
    }


async def serve(reactor, folder, size):
    from twisted.internet.defer import Deferred, gatherResults

    from tmaster.client.minion import KeyPending, MinionClient, Tcp
    from tmaster.config.loader import config_from_mapping
    from tmaster.services import MasterService, assemble
    from tmaster.testing import key_for

    settings = config_from_mapping(config(folder))
    parts = assemble(settings, reactor)
    master = MasterService(settings, reactor, _parts=parts)
    away = [f"edge{number:05}.sin" for number in range(size - len(CONNECTED))]
    accepted = master.config.process.pki_dir / "minions"
    accepted.mkdir(parents=True)
    accepted.with_name("master.pem").write_bytes(key_for("the master").to_pem())
    # One that had the key of a connected minion might be its proxy, and would not count as away.
    for minions, key in ((CONNECTED, key_for("accepted")), (away, key_for("away"))):
        for minion in minions:
            (accepted / minion).write_text(key.public.pem)
    (pending := accepted.with_name("minions_pre")).mkdir()
    (pending / "edge00009.sin").write_text(key_for("left over").public.pem)
    master.startService()
    clients = []

    def client(minion, key, **settings):
        port = parts.ports[0].request.port
        clients.append(MinionClient(reactor, Tcp(reactor), "127.0.0.1", port, minion, key, **settings))
        return clients[-1]

    def answers(minion):
        functions = {
            "test.ping": lambda: True,
            "test.hang": Deferred,
            "saltutil.find_job": lambda jid: {"jid": jid} if minion == "db01.fra" else {},
            "test.arg": lambda *args: list(args),
            "test.large": lambda: "x" * 2**21 + "the end",
            "state.apply": lambda *args: highstate(minion),
        }
        return lambda job: functions[job["fun"]](*job["arg"])

    for number, minion in enumerate(CONNECTED):
        await client(minion, key_for("accepted"), grains=grains(minion, number)).serve(answers(minion))
    for minion in PENDING:
        with contextlib.suppress(KeyPending):
            await client(minion, key_for(minion)).sign_in()
    for start in range(0, len(away), 500):
        some = enumerate(away[start : start + 500], start)
        records = (parts.minions.data.record(minion, grains(minion, number), {}) for number, minion in some)
        await gatherResults([Deferred.fromCoroutine(record) for record in records])
    stopping = Deferred()
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: reactor.callFromThread(stopping.callback, None))
    print(f"http://127.0.0.1:{parts.web.port()}", flush=True)
    await stopping
    await gatherResults([each.close() for each in clients])
    await master.stopService()


def main():
    from twisted.internet.task import react
    from twisted.logger import eventAsText, globalLogBeginner

    failures = []

    def note_failure(event):
        if "log_failure" in event:
            failures.append(event)
            print(eventAsText(event), file=sys.stderr)

    async def run(reactor):
        with tempfile.TemporaryDirectory(dir="/dev/shm" if os.access("/dev/shm", os.W_OK) else None) as folder:
            await serve(reactor, Path(folder), int(sys.argv[1]) if sys.argv[1:] else 40)
        if failures:
            raise SystemExit(1)

    globalLogBeginner.beginLoggingTo([note_failure], redirectStandardIO=False)
    react(run)


if __name__ == "__main__":
    main()
