"""Makes one case from a seed: a master's configuration, its pillar trees and a minion's request."""

import json
import random
import shutil
from pathlib import Path
from typing import Any

from . import snippets

IDS = ("web1", "web2", "db1")
KEYS = ("a", "b", "c", "d", "e", "80", "off")
FILES = ("one", "two", "three", "x", "app/init", "app/x", "app/y", "app/deep/init", "app/deep/x", "two/init")
NAMES = ("one", "two", "three", "x", "app", "app.x", "app/y", "app.deep", "app.deep.x", "/app/x")
ODD_NAMES = ("app.*", "t*", "*", "absent", "none.*")
INCLUDES = (*NAMES, ".x", ".x", "app.*")
ODD_INCLUDES = (".y", ".deep", "absent")
TARGETS = (
    *[("*", None)] * 4,
    ("web*", None),
    ("*1", "glob"),
    (r"^(web|db)1$", "pcre"),
    ("web2,db1", "list"),
    ("role:web", "grain"),
    ("location:rack:r*", "grain"),
    ("os:Deb.*", "grain_pcre"),
    ("10.0.0.0/8", "ipcidr"),
    ("webs", "nodegroup"),
    ("G@os:Debian and not db*", "compound"),
    ("( P@role:w.b or L@db1 ) and *1", None),
    ("N@firsts or E@.*2", None),
    ("I@ext:id:web*", None),
    ("flag:up", "pillar"),
)
OPTIONS = {
    "pillar_source_merging_strategy": ("recurse", "overwrite", "aggregate", "none"),
    "pillar_merge_lists": (True,),
    "pillar_includes_override_sls": (True,),
    "pillar_safe_render_error": (False,),
    "pillar_opts": (True,),
    "ext_pillar_first": (True,),
    "env_order": (["dev", "base"], ["dev"]),
    "jinja_env": ({"trim_blocks": True},),
    "jinja_sls_env": ({"trim_blocks": True, "lstrip_blocks": True}, {"line_comment_prefix": "##"}),
}


class Case:
    def __init__(self, folder: Path, seed: int, gpg_home: Path, sealed: str) -> None:
        self.folder = folder
        self.random = random.Random(seed)
        self.sealed = sealed  # An armoured message for the key in `gpg_home`.
        self.config: dict[str, Any] = {
            "root_dir": str(folder),
            "pki_dir": str(folder / "pki"),
            "extension_modules": str(folder / "extmods"),
            "id": "the_master",
            "site_name": "oslo",
            "gpg_keydir": str(gpg_home),
            "nodegroups": {"webs": "web*", "firsts": "L@web1,db1"},
            "files": {"driver": "yaml", "files": [str(folder / "sdb.yaml")]},
            "tmaster": {"salt_helper": {"enabled": False}},
            **{name: self.random.choice(values) for name, values in OPTIONS.items() if self.chance(0.2)},
        }

    def chance(self, share: float) -> bool:
        return self.random.random() < share

    def some(self, items: Any, least: int, most: int) -> list[Any]:
        return self.random.sample(items, self.random.randint(least, most))

    def write(self, name: str, text: str) -> str:
        (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (self.folder / name).write_bytes(text.encode())
        return str(self.folder / name)

    def generate(self) -> None:
        roots = self.random.choice(
            [{"base": ["base"]}, {"base": ["over", "base"]}, {"dev": ["dev"], "base": ["base"]}] * 2
            + [{"base": ["base"], "__env__": ["__env__"]}]
        )
        self.config["pillar_roots"] = {env: [str(self.folder / n) for n in names] for env, names in roots.items()}
        for root, env in (("base", "base"), ("over", "base"), ("dev", "dev")):
            self.tree(root, env)
        if "__env__" in roots:  # Salt's Jinja finds no import in such a root, and ours does.
            shutil.rmtree(self.folder / "dev/lib")
            self.config.pop("pillar_safe_render_error", None)  # Salt's text for a missing import is a traceback.
        self.config["ext_pillar"] = [make() for make in self.some(self.external_pillars(), 0, 2)]
        if self.chance(0.15):
            self.config["decrypt_pillar"] = self.random.choice([["sealed"], [{"sealed:in": "gpg"}], [{"a": "yaml"}]])
        if self.config["ext_pillar"] or "decrypt_pillar" in self.config or "ext_pillar_first" in self.config:
            self.config["tmaster"]["pillar"] = {"override_last": False}  # Only here may the default differ from Salt.
        self.write("extmods/modules/site.py", snippets.SITE_MODULE)
        self.write("extmods/pillar/inventory.py", snippets.SITE_PILLAR)
        self.write("sdb.yaml", "lookup: {b: stored}")
        for minion in IDS:
            self.write(f"pki/minions/{minion}", "")  # Stock's `nodegroups` and `file_tree` know only accepted ids.
        self.write("master", json.dumps(self.config, indent=1))
        self.write("request.json", json.dumps(self.request()))

    def request(self) -> dict[str, Any]:
        grains = {
            "id": "claimed",
            "role": self.random.choice(["web", "db"]),
            "os": self.random.choice(["Debian", "Fedora"]),
            "os_family": self.random.choice(["Debian", "RedHat"]),
            "kernel": "Linux",
            "num_cpus": self.random.randint(1, 4),
            "location": {"row": 3, "rack": self.random.choice(["r7", "x1"])},
            "ipv4": [self.random.choice(["10.1.2.3", "192.168.0.9"]), "127.0.0.1"],
            "ipv6": [],
            "tags": ["a", "b"],
            "disks": [{"name": "sda"}, {"size": 20}],
        }
        return {
            "id": self.random.choice(IDS),
            "grains": grains,
            "saltenv": self.random.choice([None, None, "base", "dev"]),
            "pillarenv": self.random.choice([None] * 9 + ["base", "dev", "dev"]),
            "pillar_override": {"flag": "up", "a": {"b": [9], "over": 1}} if self.chance(0.2) else {},
        }

    def tree(self, root: str, env: str) -> None:
        for name, text in snippets.LIBRARY.items():
            self.write(f"{root}/{name}", text)
        for name in self.some(FILES, *((1, 3) if root == "over" else (len(FILES) - self.chance(0.2), len(FILES)))):
            text = self.sls(name)
            self.write(f"{root}/{name}.sls", text.replace("\n", "\r\n") if self.chance(0.05) else text)
        if root != "over":
            include = "include: [more_top]\n" if self.chance(0.15) else ""
            self.write(f"{root}/top.sls", include + self.top(env))
            self.write(f"{root}/more_top.sls", self.top(env))

    def top(self, env: str) -> str:
        lines = []
        for section in dict.fromkeys([env, *(self.some(("base", "dev", "qa"), 1, 2) if self.chance(0.15) else ())]):
            lines.append("{{ saltenv }}:" if section == env and self.chance(0.2) else f"{section}:")
            for target, matcher in dict([("*", None), *self.some(TARGETS, 1, 4)]).items():
                items = self.some(NAMES, 1, 3) + (self.some(ODD_NAMES, 1, 1) if self.chance(0.12) else [])
                items = [json.dumps(item) for item in items] + [f"match: {matcher}"] * bool(matcher)
                items += [f"order: {self.random.choice([-1, 1, 2, '3'])!r}"] * self.chance(0.2)
                items += ["ignore_missing: True"] * self.chance(0.15)
                items += ["{{ 'one' if grains.role == 'web' else 'two' }}"] * self.chance(0.1)
                lines += [f"  '{target}':", *(f"    - {item}" for item in items)]
        return "\n".join(lines) + "\n"

    def sls(self, name: str) -> str:
        is_safe = self.config.get("pillar_safe_render_error", True)
        if self.chance(0.02):
            return self.random.choice(snippets.FAULTS[:1] + snippets.OTHER_FAULTS * is_safe + snippets.FAULTS[3:])
        if self.chance(0.12):
            return self.random.choice(snippets.BLANKS + snippets.OTHER_RENDERERS * 2)
        shebang, parts = "", [self.mapping(0)]
        if self.chance(0.08):
            shebang = self.random.choice(["#!jinja|yaml|gpg\n", ""])
            parts.append("sealed:\n  in: |\n" + "".join(f"    {line}\n" for line in self.sealed.splitlines()))
        if self.chance(0.3):
            parts.insert(self.random.randrange(2), self.includes(name))
        for number in range(self.random.randint(0, 3)):
            parts.append(self.templated(f"k{self.random.randrange(40)}_{number}"))
        if self.chance(0.15):
            parts.append("f: &shared\n  a: 1\n  b: [1]\ng: *shared\nh:\n  <<: *shared\n  b: 2")
        elif self.chance(0.15):
            parts.append(f"{self.random.choice('fg')}: {{b: [2], c: 3}}")
        return shebang + "\n".join(parts) + self.random.choice(["\n", ""])

    def templated(self, key: str) -> str:
        roll = self.random.random()
        if roll < 0.2:
            return f"{key}: {{{{ {self.random.choice(snippets.PRINTED)} }}}}"
        if roll < 0.75:
            return f"{key}: {{{{ ({self.random.choice(snippets.COMPUTED)}) | tojson }}}}"
        if roll < 0.8:
            return f"{key}: {{{{ given | default('none given') | yaml }}}}"
        return self.random.choice(snippets.BLOCKS).replace("KEY", key)

    def mapping(self, depth: int) -> str:
        lines = []
        for key in self.some(KEYS, 1, 3):
            if depth < 2 and self.chance(0.5):
                lines += [f"{key}:", *(f"  {line}" for line in self.mapping(depth + 1).splitlines())]
            else:
                lines.append(f"{key}: {self.random.choice(snippets.SCALARS)}")
        return "\n".join(lines)

    def includes(self, file: str) -> str:
        entries: list[Any] = []
        # `..x` finds `app//x.sls`, whose own `..x` would send stock deeper for ever.
        odd = ODD_INCLUDES + ("..x",) * (file in ("one", "app/init"))
        for name in self.some(INCLUDES, 1, 2) + self.some(odd, 1, 1) * self.chance(0.15):
            settings: dict[str, Any] = {}
            if self.chance(0.25):
                settings["key"] = self.random.choice(["a", "a:b", "nested"])
            if self.chance(0.25):
                settings["defaults"] = {"given": {"z": self.random.randrange(9), "a": [1]}}
            entries.append({name: settings} if settings else name)
        return "include:\n" + "\n".join(f"  - {json.dumps(entry)}" for entry in entries)

    def external_pillars(self) -> list[Any]:
        arguments = ["word", ["x", 1], {"level": 2}, {"fail": True}, None]
        return [
            lambda: {"cmd_json": "cat " + self.write("ext.json", '{"ext": {"id": "web"}, "a": {"b": [5]}}')},
            lambda: {"cmd_yaml": "echo 'ext: {id: %s}' | cat - " + self.write("ext.yaml", self.mapping(0))},
            lambda: {"inventory": self.random.choice(arguments)},
            lambda: {"nodegroups": self.random.choice([{}, {"pillar_name": "groups"}])},
            lambda: {"gpg": {}},
            lambda: {"unheard_of": 1},
            self.file_tree,
            self.stack,
        ]

    def file_tree(self) -> dict[str, Any]:
        for folder in ("hosts/web1", "hosts/db1", "nodegroups/webs", "nodegroups/firsts"):
            for name in self.some(("motd", "a/b", "a/key.pem", "certs/x/y.pem"), 1, 3):
                self.write(f"tree/{folder}/{name}", f"{folder}: {{{{ grains.os }}}}\n")
        more = [{}, {"keep_newline": True}, {"keep_newline": ["*.pem"]}, {"template": True, "render_default": "jinja"}]
        return {"file_tree": {"root_dir": str(self.folder / "tree"), **self.random.choice(more)}}

    def stack(self) -> dict[str, Any]:
        for name in ("core", "roles/web", "roles/db", "zz/1", "zz/2"):
            for_map, for_list = (self.random.choice(["merge-last", "merge-first", "overwrite", "remove"]) for _ in "ml")
            text = f"m:\n  __: {for_map}\n  {self.random.choice('xy')}: {name}\n  z: [{name}]\n"
            text += f"l:\n  - __: {for_list}\n  - {self.random.randrange(3)}\n"
            text += "seen: {{ [stack | list, pillar | length, minion_id, __salt__['grains.get']('os')] | json }}\n"
            self.write(f"stack/{name}.yml", text + self.mapping(0) + "\n")
        config = self.write("stack/stack.cfg", "core.yml\nroles/{{ __grains__.role }}.yml\n\nabsent.yml\nzz/*.yml\n")
        return {"stack": self.random.choice([config, [config, config], {"grains:os": {"Debian": config}}])}
