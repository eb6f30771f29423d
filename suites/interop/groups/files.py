"""The file server: roots, gitfs and minionfs, and files that travel the other way."""

import hashlib
import os
import random
from dataclasses import dataclass
from pathlib import Path

from suites.harness import GitRepository, Group, Lab, Site, Tree, contains, equal, holds, state_changes, write_tree

BOTH = ("new", "old")
LARGE = random.Random(1).randbytes(6 * 1024 * 1024 + 123)

BASE: Tree = {
    "which.txt": "base",
    "shadowed.txt": "first root",
    "release.txt": "shadowed by the earlier backend",
    "large.bin": LARGE,
    "empty.txt": "",
    "site/index.html": "<h1>Home</h1>",
    "site/css/main.css": "h1 {}",
    "site/.index.html.swp": "an editor's leftovers",
    "_modules/inventory.py": """
        def shelf(number):
            return f"shelf {number} of {__grains__['id']}"
    """,
}


@dataclass
class Server:
    site: Site
    repository: GitRepository


def prepare(lab: Lab) -> Server:
    repository = GitRepository(lab, "states")
    (repository.dir / "current.txt").symlink_to("release.txt")
    repository.commit({"release.txt": "stable"})
    repository.git("checkout", "--quiet", "-b", "staging")
    repository.commit({"release.txt": "candidate", "canary.sls": "canary: test.succeed_without_changes"})
    site = Site(
        lab,
        auto_accept=True,
        fileserver_backend=["gitfs", "minionfs", "roots"],
        file_ignore_glob=["*.swp"],
        file_recv=True,
        gitfs_remotes=[repository.url],
        gitfs_base="main",
        gitfs_update_interval=3,
        minionfs_mountpoint="salt://pushed",
    )
    base = write_tree(site.master.states, BASE)
    (base / "site/uploads").mkdir()
    (base / "site/home.html").symlink_to("index.html")
    overlay = write_tree(base.with_name("overlay"), {"shadowed.txt": "second root", "extra.txt": "only in the overlay"})
    dev = write_tree(base.with_name("dev"), {"which.txt": "dev", "sketch.txt": "only in dev"})
    write_tree(base.parent, {"outside.txt": "beside the roots"})
    site.master.configure(file_roots={"base": [base, overlay], "dev": [dev]})
    site.master.start()
    site.enrol(site.minion("new"), site.minion("old", "3006"))
    return Server(site, repository)


files = Group("files", prepare)


def expect_from_both(server: Server, expected: object, *args: str) -> None:
    equal(server.site.salt("*", *args), dict.fromkeys(BOTH, expected), " ".join(args))


def sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def describe(root: Path) -> dict[str, str]:
    def one(path: Path) -> str:
        if path.is_symlink():
            return f"-> {os.readlink(path)}"
        return "folder" if path.is_dir() else path.read_text()

    return {str(path.relative_to(root)): one(path) for path in root.rglob("*")}


@files.scenario()
def environments_are_separate(server: Server) -> None:
    expect_from_both(server, "base", "cp.get_file_str", "salt://which.txt")
    expect_from_both(server, "dev", "cp.get_file_str", "salt://which.txt?saltenv=dev")
    expect_from_both(server, ["sketch.txt", "which.txt"], "cp.list_master", "saltenv=dev")


@files.scenario()
def first_root_wins_in_an_overlay(server: Server) -> None:
    expect_from_both(server, "first root", "cp.get_file_str", "salt://shadowed.txt")
    expect_from_both(server, "only in the overlay", "cp.get_file_str", "salt://extra.txt")


@files.scenario()
def large_file_arrives_whole(server: Server) -> None:
    site = server.site
    for id, options in (("new", []), ("old", ["gzip=5"])):
        copy = site.minions[id].root / "large.bin"
        equal(site.ask(id, "cp.get_file", "salt://large.bin", str(copy), *options), str(copy))
        equal(sha256(copy.read_bytes()), sha256(LARGE), f"the hash of {id}'s copy")
    expect_from_both(server, {"hash_type": "sha256", "hsum": sha256(LARGE)}, "cp.hash_file", "salt://large.bin")


@files.scenario()
def empty_file_is_a_file(server: Server) -> None:
    for id, cached in server.site.salt("*", "cp.cache_file", "salt://empty.txt").items():
        equal(bool(cached) and Path(cached).read_bytes(), b"", f"{id}'s copy")


@files.scenario()
def edited_file_is_served_at_once(server: Server) -> None:
    for text in ("first draft", "other draft"):
        write_tree(server.site.master.states, {"draft.txt": text})
        expect_from_both(server, text, "cp.get_file_str", "salt://draft.txt")


@files.scenario()
def symlinks_are_followed_and_listed(server: Server) -> None:
    expect_from_both(server, "<h1>Home</h1>", "cp.get_file_str", "salt://site/home.html")
    expect_from_both(server, {"site/home.html": "index.html"}, "cp.list_master_symlinks", "prefix=site")


@files.scenario()
def empty_folders_are_listed(server: Server) -> None:
    expect_from_both(server, ["site", "site/css", "site/uploads"], "cp.list_master_dirs", "prefix=site")


@files.scenario()
def ignored_files_are_not_served(server: Server) -> None:
    listed = ["site/css/main.css", "site/home.html", "site/index.html"]
    expect_from_both(server, listed, "cp.list_master", "prefix=site")
    equal(server.site.ask("new", "cp.cache_file", "salt://site/.index.html.swp") or None, None)


@files.scenario()
def nothing_outside_the_roots_is_served(server: Server) -> None:
    outside = server.site.master.states.parent / "outside.txt"
    urls = ["salt://missing.txt", "salt://../outside.txt", f"salt://{outside}", "salt://sketch.txt"]
    cached = server.site.ask("old", "cp.cache_files", ",".join(urls))
    equal([path or None for path in cached], [None] * len(urls))


@files.scenario()
def file_recurse_copies_the_tree(server: Server) -> None:
    for id, minion in server.site.minions.items():
        copy = minion.root / "www"
        options = ("source=salt://site", "include_empty=True", "keep_symlinks=True")
        state_changes(server.site.ask(id, "state.single", "file.recurse", str(copy), *options))
        expected = {
            "index.html": "<h1>Home</h1>",
            "home.html": "-> index.html",
            "css": "folder",
            "css/main.css": "h1 {}",
            "uploads": "folder",
        }
        equal(describe(copy), expected, f"{id}'s copy")


@files.scenario()
def custom_module_is_synced(server: Server) -> None:
    site = server.site
    for id, synced in site.salt("*", "saltutil.sync_all").items():
        holds(synced, {"modules": ["modules.inventory"], "states": []}, id)
    expected = {id: f"shelf 7 of {id}" for id in BOTH}
    site.lab.eventually(lambda: equal(site.salt("*", "inventory.shelf", "7"), expected))


@files.scenario()
def pushed_file_lands_in_the_cache(server: Server) -> None:
    content = LARGE[: 2 * 1024 * 1024 + 5]
    for id, minion in server.site.minions.items():
        write_tree(minion.root, {"core.dump": content})
        equal(server.site.ask(id, "cp.push", str(minion.root / "core.dump"), "upload_path=/var/core.dump"), True)
        received = server.site.master.cache_dir / "minions" / id / "files/var/core.dump"
        equal(sha256(received.read_bytes()), sha256(content), f"the hash of {id}'s upload")


@files.scenario()
def minionfs_serves_a_pushed_file(server: Server) -> None:
    site = server.site
    source = write_tree(site.minions["old"].root, {"host.pub": "old's host key"}) / "host.pub"
    equal(site.ask("old", "cp.push", str(source), "upload_path=/etc/host.pub"), True)
    equal(site.ask("new", "cp.get_file_str", "salt://pushed/old/etc/host.pub"), "old's host key")


@files.scenario()
def salt_cp_copies_text_and_chunks(server: Server) -> None:
    site = server.site
    desk = write_tree(site.lab.dir / "desk", {"note.txt": "from the operator\n", "blob.bin": LARGE[:200_000]})
    for id, name, options in (("old", "note.txt", []), ("new", "blob.bin", ["--chunked"])):
        copy = site.minions[id].root / name
        timeout = f"--timeout={site.lab.options.patience:.0f}"
        copied = site.tool("salt-cp", "--out=json", timeout, *options, id, desk / name, copy).expect().json()
        equal(copied, {id: {str(copy): True}})
        equal(sha256(copy.read_bytes()), sha256((desk / name).read_bytes()), f"the hash of {name}")


@files.scenario()
def gitfs_branch_is_an_environment(server: Server) -> None:
    site = server.site
    site.lab.eventually(lambda: expect_from_both(server, "stable", "cp.get_file_str", "salt://release.txt"))
    expect_from_both(server, "candidate", "cp.get_file_str", "salt://release.txt", "saltenv=staging")
    equal(sorted(site.ask("new", "cp.envs")), ["base", "dev", "staging"])
    contains(state_changes(site.ask("old", "state.apply", "canary", "saltenv=staging")), "canary")


@files.scenario(stock_fails="it lists only the last backend's symlinks, so file.recurse turns the others into copies")
def symlinks_of_every_backend_are_listed(server: Server) -> None:
    expect_from_both(server, {"current.txt": "release.txt", "site/home.html": "index.html"}, "cp.list_master_symlinks")


@files.scenario()
def gitfs_picks_up_a_new_commit(server: Server) -> None:
    server.repository.commit({"hotfix.txt": "just pushed"})
    url = "salt://hotfix.txt?saltenv=staging"
    server.site.lab.eventually(lambda: expect_from_both(server, "just pushed", "cp.get_file_str", url))
