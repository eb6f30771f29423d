import os
import pwd
import socket
import subprocess
import sys
from unittest import SkipTest

from twisted.trial.unittest import SynchronousTestCase

from tmaster.app import preflight
from tmaster.app.accounts import account_to_become
from tmaster.app.daemon.process import PidFile, prepare_folders
from tmaster.config.loader import load_config
from tmaster.errors import ConfigError

from .support import ENVIRONMENT, site_with, snapshot


def problems_of(root, account=None):
    return [str(problem).replace(f"{root}/", "") for problem in preflight.problems(load_config(root), account)]


def nobody():
    if os.geteuid() != 0:
        raise SkipTest("only root can switch accounts")
    return account_to_become("nobody")


class PreflightTests(SynchronousTestCase):
    def test_a_new_site_has_no_problem_and_is_left_alone(self):
        root = site_with(self)
        before = snapshot(root)
        self.assertEqual(problems_of(root), [])
        self.assertEqual(snapshot(root), before)

    def test_all_problems_come_together(self):
        port = self.enterContext(socket.create_server(("127.0.0.1", 0))).getsockname()[1]
        files = {"cache": "a file", "pki/master.pem": "not a key"}
        problems = problems_of(site_with(self, files, ret_port=port, cachedir="cache/" + "c" * 100, sock_dir="s" * 100))
        self.assertEqual(
            [line.split(": ")[0] for line in problems], ["ret_port", "cachedir", "sock_dir", "pki/master.pem"]
        )
        self.assertIn("is another master running?", problems[0])

    def test_the_web_port_and_certificate(self):
        port = self.enterContext(socket.create_server(("127.0.0.1", 0))).getsockname()[1]
        web = {"port": port, "ssl_crt": "{root}/gone.pem", "ssl_key": "{root}/gone.pem"}
        taken, certificate = problems_of(site_with(self, tmaster={"web": web}))
        self.assertIn("tmaster.web.port: cannot listen", taken)
        self.assertIn("cannot use gone.pem", certificate)

    def test_one_port_for_two_listeners(self):
        root = site_with(self, ipc_mode="tcp", tcp_master_pub_port=0, tcp_master_pull_port=0)
        port = load_config(root).network.ret_port
        (root / "master.d").mkdir()
        (root / "master.d/bus.conf").write_text(f"tcp_master_pub_port: {port}")
        self.assertEqual(problems_of(root), [f"tcp_master_pub_port: port {port} is also given to ret_port"])

    def test_folders_and_keys_are_judged_as_the_account(self):
        account = nobody()
        root = site_with(self, {"pki/master.pem": ""}, verify_env=False)
        root.chmod(0o755)
        (root / "pki").chmod(0o755)
        (root / "pki/master.pem").chmod(0o400)
        problems = problems_of(root, account)
        self.assertIn("pki_dir: pki is not writable (as nobody)", problems)
        self.assertIn("pki/master.pem: Permission denied", problems)
        self.assertEqual(os.geteuid(), 0)

    def test_folders_that_will_be_handed_over_need_only_be_in_reach(self):
        account, root = nobody(), site_with(self)
        self.assertIn("out of reach", problems_of(root, account)[0])
        root.chmod(0o755)
        self.assertEqual(list(preflight.file_problems(load_config(root), account)), [])

    def test_an_installation_that_the_account_cannot_read(self):
        account, root = nobody(), site_with(self, {"python": ""})
        self.patch(sys, "executable", str(root / "python"))
        self.assertIn("user: nobody cannot read python; install where it can", problems_of(root, account))


class AccountTests(SynchronousTestCase):
    def test_no_switch_to_the_present_account(self):
        self.assertIsNone(account_to_become(None))
        self.assertIsNone(account_to_become(pwd.getpwuid(os.geteuid()).pw_name))
        self.assertIsNone(account_to_become("nobody", uid=os.geteuid()))

    def test_the_switch_leaves_nothing_of_root(self):
        account = nobody()
        script = (
            "import os; from tmaster.app.accounts import *; become(account_to_become('nobody'));"
            "print(*os.getresuid(), *os.getresgid(), *os.getgroups())"
        )
        ids = subprocess.check_output([sys.executable, "-c", script], env=ENVIRONMENT, text=True).split()
        self.assertEqual(ids[0], str(account.uid))
        self.assertNotIn("0", ids)

    def test_an_unknown_account(self):
        self.assertIn("no account 'no-such'", str(self.assertRaises(ConfigError, account_to_become, "no-such")))

    def test_folders_are_handed_over_but_not_through_links(self):
        account = nobody()
        root = site_with(self, {"cache/jobs/ab/cd/jid": "", "outside/linked": "", "outside/shared": ""})
        (root / "cache/folder").symlink_to(root / "outside")
        (root / "cache/file").symlink_to(root / "outside/linked")
        (root / "cache/hard").hardlink_to(root / "outside/shared")
        prepare_folders(load_config(root).process, account)
        owners = {name: (root / name).stat().st_uid for name in ("pki", "run", "cache/jobs/ab/cd/jid")}
        self.assertEqual(set(owners.values()), {account.uid})
        self.assertEqual({path.stat().st_uid for path in [root / "outside", *(root / "outside").iterdir()]}, {0})
        self.assertEqual((root / "pki").stat().st_mode & 0o777, 0o700)


class PidFileTests(SynchronousTestCase):
    def test_a_planted_link_is_not_written_through(self):
        """CVE-2023-34049"""
        root = site_with(self, {"marker": "kept"})
        (root / "pid").symlink_to(root / "marker")
        pidfile = PidFile(root / "pid")
        pidfile.write()
        self.assertEqual((root / "pid").read_text(), str(os.getpid()))
        pidfile.remove()
        self.assertEqual(((root / "marker").read_text(), (root / "pid").exists()), ("kept", False))
