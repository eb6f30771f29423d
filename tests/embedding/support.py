import json
from pathlib import Path

from twisted.internet.defer import Deferred

import tmaster
from tmaster.sansio.crypto.fingerprints import fingerprint
from tmaster.testing import key_for

from ..support import FleetCase

QUICK = {"salt_helper": {"enabled": False}}
_PACKAGE = Path(tmaster.__file__).absolute().parent
EXAMPLES = next(folder for folder in (_PACKAGE / "examples", _PACKAGE.parent / "examples") if folder.is_dir())


def finger(name):
    return fingerprint(key_for(name).public.pem, "sha256")


def place_master_key(pki_dir):
    """Making a real one takes long."""
    pki_dir.mkdir(0o700, parents=True, exist_ok=True)
    (pki_dir / "master.pem").write_bytes(key_for("the master").to_pem())


class EmbeddedCase(FleetCase):
    def start(self, **config):
        master = super().start(**{"tmaster": QUICK, **config})
        self.service, self.wait = master.service, master.wait
        return master

    def refusal(self, kind, work):
        return str(self.assertRaises(kind, self.wait, work))

    def audited(self):
        lines = self.service.config.audit_path.read_text().splitlines()
        return [json.loads(line) for line in lines]

    def read(self, stream):
        """The list that fills as the stream gives, and the Deferred of its end."""
        items = []

        async def read():
            async for item in stream:
                items.append(item)

        return items, Deferred.fromCoroutine(read())
