"""Files as people save them."""

import codecs

from tmaster.access.auth.password_file import check_password_file
from tmaster.config.access import PasswordFile
from tmaster.fleet.keys.autosign import Autosign
from tmaster.sansio.crypto.rsa import PrivateKey, PublicKey
from tmaster.storage.key_store import KeyState
from tmaster.testing import key_for

from ..content.pillar.site import PillarTestCase


def as_saved(text):
    clean = text.encode()
    line_ends = (clean.replace(b"\n", end) for end in (b"\r\n", b"\r", b"  \n"))
    return [clean, codecs.BOM_UTF8 + clean, clean.rstrip(), clean + b"\n\n", *line_ends]


class SameResultTests(PillarTestCase):
    def test_top_and_pillar(self):
        for top, sls in zip(as_saved("base:\n  '*':\n    - a\n"), as_saved("include:\nname: José\n"), strict=True):
            self.assertEqual(self.pillar({"top.sls": top, "a.sls": sls}), {"name": "José"})

    def test_autosign_list(self):
        file = self.dir / "autosign"
        file.touch(0o600)
        autosign = Autosign(self.config(autosign_file=file).keys, self.dir)
        for content in as_saved("web1\ncafé*\n"):
            file.write_bytes(content)
            verdicts = [autosign.judge(id, {}, "127.0.0.1", 0) for id in ("web1", "café2", "db")]
            self.assertEqual(verdicts, [KeyState.ACCEPTED, KeyState.ACCEPTED, KeyState.PENDING])

    def test_password_file(self):
        file = self.dir / "passwords"
        for content in as_saved("ann:one\nbob:twö\n"):
            file.write_bytes(content)
            logins = (("ann", "one"), ("bob", "twö"), ("bob", "one"))
            self.assertEqual([check_password_file(PasswordFile(file), *one) for one in logins], [True, True, False])

    def test_keys(self):
        key = key_for("a")
        for content in as_saved(key.public.pem + "\n"):
            self.assertEqual(PublicKey.from_pem(content), key.public)
        windows = codecs.BOM_UTF8 + key.to_pem().replace(b"\n", b"\r\n")
        self.assertEqual(PrivateKey.from_pem(windows, None).public, key.public)


class MessageTests(PillarTestCase):
    def test_a_mistake_in_a_top_file_has_its_line(self):
        for top, message in {
            "# Ours\n- base": "top.sls:2: a top file must be a map",
            "base:\n  '*': [a]\ndev: [a]": "top.sls:3: the environment 'dev'",
            "base:\n{% if true %}\n  '*': a\n{% endif %}": "top.sls:3: the target '*' must hold a list",
            "base:\n  '*':\n    - match: grian": "top.sls:2: the target '*' has the unknown matcher",
            "base:\n  '*':\n    - mach: grain": "top.sls:3: 'mach' is ignored",
            "base:\n  '*':\n    - a\n    - 2024": "top.sls:4: 2024 is ignored",
            "base:\n  'os:Debian':\n    - match:\xa0grain": "top.sls:3: 'match:\\xa0grain' is taken for a name",
        }.items():
            self.pillar({"top.sls": top, "a.sls": "a: 1"})
            self.assertIn(message, self.log.text)

    def test_a_sound_top_file_gets_no_warning(self):
        self.pillar({"top.sls": "base:\n  '*': [match: glob, order: 1, ignore_missing: true, a]"})
        self.assertEqual(self.log.text, "")

    def test_a_wrong_type_is_named_with_its_line(self):
        no_map, no_list = "SLS 'a' does not render to a dictionary", "Include Declaration in SLS 'a' is not formed"
        for text, message in {
            "key:value": f"a.sls:1: {no_map}",
            "# Users\n---\n{% set name = 'x' %}\n\n- {{ name }}": f"a.sls:5: {no_map}",
            "a: 1\ninclude: b": f"a.sls:2: {no_list}",
            "include:\n  - b\n  - [c]": f"a.sls:3: {no_list}",
        }.items():
            self.rendered(text)
            self.assertIn(message, self.log.text)
