"""Which trees a git pillar consists of, and how workers read them."""

import subprocess
import sys

from tmaster.fleet.events import Origin
from tmaster.worker.git.trees import GitError

from .upstream import GitTestCase


def reader_of(tree):
    from tmaster.worker.git.reader import TreeReader

    return TreeReader(tree.repository, tree.tree, tree.mountpoint)


class GitPillarTests(GitTestCase):
    def pillar(self, *remotes, **options):
        return {"ext_pillar": [{"cmd_json": "true"}, {"git": list(remotes)}], **options}

    async def test_a_proposed_ref_takes_the_place_of_one_environments(self):
        url = self.upstream.url
        self.upstream.commit({"which": "master"})
        self.upstream.commit({"which": "dev"}, "dev")
        self.start(**self.pillar(url, f"dev {url}"))
        pillar = self.area.git_pillar
        await pillar.trees(1, None, None)
        self.upstream.commit({"which": "proposed"}, "feature/x")
        await pillar.fetch_proposed("base", "feature/x")
        trees = await pillar.trees(1, None, None, {"base": "feature/x"})
        self.assertEqual(
            [(each.env, reader_of(each).read("which")) for each in trees], [("base", b"proposed"), ("dev", b"dev")]
        )
        for env, ref in (("base", "absent"), ("qa", "dev")):
            with self.assertRaises(GitError):
                await pillar.fetch_proposed(env, ref)

    async def test_branches_and_environments(self):
        url = self.upstream.url
        self.upstream.commit({"which": "master", "sub/which": "sub"})
        self.upstream.commit({"which": "dev"}, "dev")
        self.start(**self.pillar(url))
        await self.area.git_pillar.trees(1, None, None)

        def trees(*remotes, pillarenv=None, saltenv=None, **options):
            self.reload(**self.pillar(*remotes, **options))
            return self.area.git_pillar.trees(1, pillarenv, saltenv)

        def read(*remotes, path="which", **options):
            return [(each.env, reader_of(each).read(path)) for each in self.successResultOf(trees(*remotes, **options))]

        master, dev, any_env = ("base", b"master"), ("dev", b"dev"), f"__env__ {url}"
        self.assertEqual(read(url, f"dev {url}"), [master, dev])
        self.assertEqual(read(url, f"dev {url}", pillarenv="dev"), [dev])
        self.assertEqual(read(url, git_pillar_branch="dev", git_pillar_base="dev"), [("base", b"dev")])
        self.assertEqual(read({f"dev {url}": [{"env": "qa"}, {"root": "sub"}]}), [("qa", b"sub")])
        self.assertEqual(read({url: [{"mountpoint": "a/b"}]}, path="a/b/which"), [master])
        self.assertEqual(read({url: [{"env": "__env__"}]}, pillarenv="qa"), [("qa", b"master")])
        self.assertEqual(read(any_env), [master])
        self.assertEqual(read(any_env, saltenv="dev"), [dev])
        self.assertEqual(read(any_env, pillarenv="../qa"), [])
        self.assertEqual(read({any_env: [{"base": "dev"}]}), [("base", b"dev")])
        self.assertEqual(read({any_env: [{"fallback": "dev"}]}, pillarenv="qa"), [("qa", b"dev")])
        self.assertEqual(read({any_env: [{"all_saltenvs": "dev"}]}, pillarenv="qa"), [("qa", b"dev")])
        self.assertIn("no ref 'gone'", str(self.failureResultOf(trees(f"gone {url}"), GitError).value))
        self.assertIn("no folder 'x'", str(self.failureResultOf(trees(url, git_pillar_root="x"), GitError).value))

    async def test_updates_leave_a_render_on_its_commit(self):
        """CVE-2023-20898."""
        url = self.upstream.url
        self.upstream.commit({"real/a.sls": "old"}, links={"linked": "real"})
        self.start(**self.pillar({f"master {url}": [{"name": "main"}]}, f"other {self.dir}/absent"))
        pillar = self.area.git_pillar
        [old] = await pillar.trees(1, "base", None)
        with self.assertRaises(GitError) as caught:
            await pillar.trees(1, None, None)
        self.assertIn("not been fetched", str(caught.exception))

        self.upstream.commit({"real/a.sls": "new"})
        self.events.fire("salt/run/1/new", {"fun": "runner.git_pillar.update"}, Origin.TOOL)
        [new] = await pillar.trees(1, "base", None)
        self.assertEqual([reader_of(tree).read("linked/a.sls") for tree in (old, new)], [b"old", b"new"])
        self.assertEqual([reader_of(new).read(path) for path in ("real", "../x", "real/a.sls/x")], [None] * 3)

        self.assertEqual(await pillar.update(), {f"master {url}": None, f"other {self.dir}/absent": False})
        self.upstream.commit({"real/a.sls": "newer"})
        self.assertEqual(await pillar.update(repo="main"), {f"master {url}": True})
        self.failureResultOf(pillar.update(branch="unknown"), GitError)

    def test_reading_needs_no_twisted(self):
        script = "import sys, tmaster.worker.git.reader; sys.exit('twisted' in sys.modules)"
        self.assertEqual(
            subprocess.run([sys.executable, "-c", f"import sys; sys.path[:] = {sys.path}; {script}"]).returncode, 0
        )
