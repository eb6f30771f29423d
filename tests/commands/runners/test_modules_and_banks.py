"""`saltutil.sync_*` and Salt's cache of banks."""

from ...content.pillar.site import write
from .calling import FunctionTestCase


class SyncTests(FunctionTestCase):
    def copies(self):
        folder = self.master.service.config.workers.extension_modules
        return {str(path.relative_to(folder)): path.read_text() for path in folder.rglob("*") if path.is_file()}

    def test_what_is_new_is_copied_and_what_is_gone_removed(self):
        roots = {env: [str(self.folder / env)] for env in ("base", "qa")}
        write(
            self.folder / "base", {"_runners/a.py": "1", "_runners/p/b.py": "1", "_runners/x.txt": "", "_auth/c.py": ""}
        )
        write(self.folder / "qa", {"_runners/a.py": "2", "_proxy/d.py": "2"})
        self.start(file_roots=roots)
        synced = {kind: names for kind, names in self.runner("saltutil.sync_all").items() if names}
        self.assertEqual(synced, {"runners": ["runners.a", "runners.p.b"]})
        self.assertEqual(self.runner("saltutil.sync_runners", "base,qa"), ["runners.a"])
        self.assertEqual(self.runner("saltutil.sync_proxymodules", saltenv="qa"), ["proxy.d"])
        self.assertEqual(self.runner("saltutil.sync_runners", "base,qa", extmod_blacklist="p.b"), [])
        self.assertEqual(self.copies(), {"runners/a.py": "2", "proxy/d.py": "2"})

    def test_other_modules_can_be_kept(self):
        write(self.folder, {"var/cache/salt/master/extmods/modules/own.py": "1", "srv/salt/_modules/a.py": "2"})
        self.start(clean_dynamic_modules=False, extmod_whitelist={"modules": ["b"]})
        self.assertEqual((self.runner("saltutil.sync_modules"), self.copies()), ([], {"modules/own.py": "1"}))


class BankTests(FunctionTestCase):
    def test_life_of_a_key(self):
        self.start()
        self.runner("cache.store", "deploys/web", 7, {"build": b"\xff"})
        self.assertEqual(self.runner("cache.fetch", "/deploys/web", "7"), {"build": b"\xff"})
        self.assertEqual([self.runner("cache.list", bank) for bank in ("deploys", "deploys/web")], [["web"], ["7"]])
        self.assertEqual([self.runner("cache.flush", "deploys/web", 7) for _ in range(2)], [True, False])
        self.assertEqual(self.runner("cache.fetch", "deploys/web", 7), {})
        self.assertEqual([self.runner("cache.flush", "deploys"), self.runner("cache.list", "deploys")], [True, []])

    def test_no_bank_leads_to_what_is_not_cache(self):
        self.start()
        (self.master.service.config.process.cachedir / "link").symlink_to(self.folder)
        for bank in ("", ".", "/", "..", "a/../..", "tokens", "./tmaster/held", "link/etc"):
            for call in (("cache.flush", bank), ("cache.list", bank)):
                self.assertFalse(self.outcome("runner", *call).success, call)
        self.assert_refused("leaves its folder", "runner", "cache.store", "a", "../tokens/x", 1)
        self.assert_refused("within", "runner", "cache.flush", "etc", cachedir=str(self.folder))

    def test_a_minions_banks_are_read_in_private_and_changed_for_targets(self):
        write(self.folder / "srv/pillar", {"top.sls": "base: {'*': [a]}", "a.sls": "word: hush-hush"})
        self.start()
        self.master.wait(self.master.enrol("web", grains={"role": "web"}).refresh_pillar())
        self.assertEqual(self.runner("cache.fetch", "pillar", "web"), {"word": "hush-hush"})
        self.assertNotIn(b"hush-hush", b"".join(event.packed for event in self.master.events))
        self.runner("cache.store", "grains", "web", {"role": "db"})
        self.assertEqual(self.runner("master.preview", "role:db", "grain")["minions"], ["web"])

    def test_another_kind_of_cache_is_left_to_salt(self):
        self.start(cache="redis", tmaster={"salt_helper": {"enabled": False}})
        self.assert_refused("Salt may have it", "runner", "cache.list", "deploys")
