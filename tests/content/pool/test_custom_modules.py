"""A site's own modules, loaded in this process."""

from types import SimpleNamespace
from unittest import mock

from twisted.internet.defer import Deferred
from twisted.internet.task import Clock
from twisted.trial.unittest import SynchronousTestCase

from tmaster.app.wiring.workers import build_workers
from tmaster.content.pool import NeedsSalt, NoSuchFunction, WorkerError
from tmaster.content.pool.inline import InlineWorkers
from tmaster.content.pool.site import Site
from tmaster.worker.custom import finding
from tmaster.worker.custom.modules import CustomModules

from .support import base_of, new_folder, write


def render(context, payload):
    """Stands for a pillar's render."""
    site = context.kept(CustomModules)
    with site.bind(opts={"id": payload["id"]}, salt={"x.y": lambda: "xy"}, grains=payload, pillar={"p": 1}):
        function = getattr(site, payload["how"])(payload["name"])
        return function(*payload["args"]) if function else "absent"


class SiteCase(SynchronousTestCase):
    def setUp(self):
        self.folder = new_folder(self)
        self.extmods = self.folder / "extmods"
        self.build()

    def build(self, **options):
        base = base_of(self.folder, Clock(), extension_modules=self.extmods, **options)
        self.area = build_workers(base, InlineWorkers({"test": f"{__name__}:render"}))

    def rendering(self, name, *args, how="function", id="web"):
        return self.area.workers.call("test", {"name": name, "args": args, "how": how, "id": id})

    def rendered(self, *args, **options):
        return self.successResultOf(self.rendering(*args, **options))

    def calling(self, *args, **options):
        return Deferred.fromCoroutine(self.area.site.call(*args, **options))

    def error(self, deferred, kind):
        return self.failureResultOf(deferred, kind).getErrorMessage()


class LoadingTests(SiteCase):
    def test_dunders(self):
        write(self.extmods / "utils/shout.py", "def it(text): return text.upper()")
        write(
            self.extmods / "modules/mine.py",
            """
            __opts__ = {"mine.colour": "red", "id": "placeholder"}
            __grains__ = {}
            def show():
                return [__opts__, __grains__["id"], __pillar__, __salt__["x.y"](), __utils__["shout.it"]("a")]
            """,
        )
        self.assertEqual(self.rendered("mine.show"), [{"mine.colour": "red", "id": "web"}, "web", {"p": 1}, "xy", "A"])

    def test_nothing_passes_from_one_minion_to_the_next(self):
        write(
            self.extmods / "modules/mine.py",
            """
            SEEN = []
            def note():
                SEEN.append(__grains__["id"])
                return [SEEN, __context__.setdefault("first", __grains__["id"])]
            """,
        )
        self.assertEqual([self.rendered("mine.note", id=id) for id in "ab"], [[["a"], "a"], [["b"], "b"]])

    def test_virtual_names_and_aliases(self):
        write(
            self.extmods / "modules/long_name.py",
            """
            from os.path import join
            __virtualname__ = "short"
            __func_alias__ = {"list_": "list"}
            def __virtual__():
                return __virtualname__ if __grains__["id"] == "web" else (False, "not here")
            def list_(): return 1
            def _private(): return 2
            """,
        )
        self.assertEqual(self.rendered("short.list"), 1)
        for name in ("long_name.list", "short.list_", "short._private", "short.join"):
            self.assertEqual(self.rendered(name), "absent")
        self.assertEqual(self.rendered("short.list", id="db"), "absent")

    def test_a_module_says_why_it_declines(self):
        write(self.extmods / "returners/db.py", "def __virtual__(): return False, 'no driver'")
        self.assertIn("no driver", self.error(self.calling("returner", "db.returner"), NoSuchFunction))

    def test_edits_count_at_once_also_in_what_is_imported(self):
        write(self.extmods / "modules/pack/__init__.py", "from .part import get\n")
        for number in range(3):
            write(self.extmods / "utils/site_constants.py", f"N = {number}")
            write(self.extmods / "modules/pack/part.py", f"import site_constants as c\ndef get(): return c.N, {number}")
            self.assertEqual(self.rendered("pack.get"), [number, number])
        (self.extmods / "modules/pack/__init__.py").unlink()
        self.assertEqual(self.rendered("pack.get"), "absent")

    def test_folders_in_salts_order(self):
        self.build(module_dirs=[self.folder / "a", self.folder / "b"], pillar_dirs=[self.folder / "c"])
        for folder in ("c", "extmods/pillar", "a/pillar", "b/_pillar"):
            write(self.folder / folder / "cmdb.py", f"def ext_pillar(): return {folder!r}")
            self.assertEqual(self.rendered("cmdb", how="ext_pillar"), folder)

    def test_a_file_as_an_editor_saved_it(self):
        write(self.extmods / "tops/mine.py", "").write_bytes("\ufeffdef top():\r\n\treturn 'é'".encode())
        self.assertEqual(self.rendered("mine", how="top"), "é")

    def test_a_renderer_reads_and_returns_streams(self):
        write(
            self.extmods / "renderers/loud.py", "import io\ndef render(data): return io.StringIO(data.read().upper())"
        )
        self.assertEqual(self.rendered("loud", "a", how="renderer"), "A")

    def test_a_broken_module_is_an_error_and_harms_no_other(self):
        write(self.extmods / "modules/broken.py", "def f(:")
        write(self.extmods / "modules/sound.py", "def f(): return 1")
        with self.assertLogs():
            self.assertIn("broken.py", self.error(self.rendering("broken.f"), WorkerError))
        self.assertEqual(self.rendered("sound.f"), 1)

    def test_what_cannot_be_read_harms_no_other_module_and_heals(self):
        def refusing(function, name):
            def call(path, *args):
                if path.endswith(name):
                    raise PermissionError(13, "Permission denied")
                return function(path, *args)

            return call

        self.patch(finding, "SETTLING_NANOSECONDS", -(10**9))
        write(self.extmods / "modules/private.py", "def f(): return 2")
        write(self.extmods / "modules/sound.py", "def f(): return 1")
        with mock.patch.object(finding, "open", refusing(open, "private.py"), create=True), self.assertLogs():
            self.assertEqual(self.rendered("sound.f"), 1)
            self.assertIn("private.py cannot be loaded", self.error(self.rendering("private.f"), WorkerError))
        self.assertEqual(self.rendered("private.f"), 2)

    def test_what_needs_salt_names_the_function_and_the_remedy(self):
        sources = {
            "early": "import salt.utils.files\ndef f(): pass",
            "late": "def f():\n    import salt.client",
            "utils": "def f(): __utils__['files.fopen']",
        }
        for name, source in sources.items():
            write(self.extmods / f"modules/{name}.py", source)
            for failing in (self.rendering(f"{name}.f"), self.calling("module", f"{name}.f")):
                message = self.error(failing, NeedsSalt)
                self.assertIn(f"'{name}.f'", message)
                self.assertIn("tmaster.salt_helper.enabled", message)

    def test_a_module_that_does_without_salt_runs(self):
        source = "try:\n    import salt\nexcept ImportError:\n    pass\ndef f(): return 1"
        write(self.extmods / "modules/either.py", source)
        self.assertEqual(self.rendered("either.f"), 1)


class CallTests(SiteCase):
    def test_a_login_module_never_shows_the_password(self):
        """CVE-2021-25284"""
        write(self.extmods / "auth/door.py", "def auth(username, password): return {'sesame': True}[password]")
        login = {"username": "joe", "password": "sesame", "eauth": "door"}
        self.assertIs(self.successResultOf(self.calling("auth", "door.auth", (), login, trim=True, secret=True)), True)
        with self.assertNoLogs():
            failing = self.calling("auth", "door.auth", ("joe", "hunter2"), secret=True)
        self.assertEqual(self.error(failing, WorkerError), "door.auth raised KeyError")
        self.error(self.calling("auth", "door.groups"), NoSuchFunction)

    def test_salt_is_not_started_for_a_function_that_the_sites_module_lacks(self):
        write(self.extmods / "returners/db.py", "def returner(row): pass")
        asked = []
        helper = SimpleNamespace(call=lambda kind, order, **options: asked.append(order["name"]) or Deferred())
        site = Site(self.area.workers, helper, "")
        self.error(Deferred.fromCoroutine(site.call("returner", "db.prep_jid")), NoSuchFunction)
        Deferred.fromCoroutine(site.call("returner", "pgjsonb.prep_jid"))
        self.assertEqual(asked, ["pgjsonb.prep_jid"])

    def test_a_returner_stays_loaded_until_it_is_edited(self):
        path = write(self.extmods / "returners/db.py", "ROWS = []\ndef returner(row): return ROWS.append(row) or ROWS")
        self.patch(finding, "SETTLING_NANOSECONDS", -(10**12))
        self.calling("returner", "db.returner", [1])
        self.assertEqual(self.successResultOf(self.calling("returner", "db.returner", [2])), [1, 2])
        write(path, "def returner(row): return 'new'")
        self.assertEqual(self.successResultOf(self.calling("returner", "db.returner", [3])), "new")
