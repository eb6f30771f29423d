"""The bare cryptography, packing and file I/O that each operation needs, without sockets or syncing."""

import os
import tempfile
from collections.abc import Callable
from pathlib import Path
from time import process_time

import jinja2
import msgpack

from tmaster.sansio.crypto.crypticle import Crypticle, new_key
from tmaster.sansio.crypto.rsa import DEFAULT_ENCRYPTION, DEFAULT_SIGNING

from . import site
from .keys import master_key

_SECONDS = 0.3
_CHUNK = 1024 * 1024


def measure_floors() -> dict[str, float]:
    """Milliseconds of CPU, by operation."""
    with tempfile.TemporaryDirectory(prefix="bench-") as folder:
        floor = _Floor(Path(folder))
        ping, highstate = floor.sealed({"return": True}), floor.sealed({"return": site.highstate()})
        sign_in = _milliseconds(floor.sign_in)
        return {
            "sign-in": sign_in,
            "re-sign-in": sign_in,
            "ping": _milliseconds(lambda: floor.job_return(ping)),
            "highstate": _milliseconds(lambda: floor.job_return(highstate)),
            "pillar": _milliseconds(floor.pillar),
            "small-file": _milliseconds(lambda: floor.file(site.SMALL_FILE)),
            "large-file": _milliseconds(lambda: floor.file(site.LARGE_FILE)),
        }


def _milliseconds(work: Callable[[], object]) -> float:
    work()
    count, began = 0, process_time()
    while (spent := process_time() - began) < _SECONDS:
        work()
        count += 1
    return 1000 * spent / count


class _Floor:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._key = master_key()
        self._session = Crypticle(new_key())
        (self._token,) = self._key.public.encrypt(DEFAULT_ENCRYPTION, bytes(76))
        self._request = self.sealed({})
        grains = site.grains_of("minion", 0)
        self._pillar_request, self._pillar = self.sealed({"grains": grains}), site.pillar_of(grains)
        self._returns = 0
        site.write_files(folder)
        site.write_pillar(folder)
        self._templates = [jinja2.Template(path.read_text()) for path in folder.glob("service*.sls")]

    def sealed(self, fields: dict[str, object]) -> bytes:
        return self._session.seal(msgpack.packb({"id": "minion", "nonce": "0" * 32, "tok": bytes(256), **fields}))

    def sign_in(self) -> None:
        token = self._key.decrypt(DEFAULT_ENCRYPTION, self._token)
        self._key.sign(DEFAULT_SIGNING, b"".join(self._key.public.encrypt(DEFAULT_ENCRYPTION, token, token, token)))

    def job_return(self, request: bytes) -> None:
        load = self._exchange(request, None)
        self._returns += 1
        os.mkdir(folder := f"{self._folder}/{self._returns}")
        with open(f"{folder}/return.p", "wb", buffering=0) as file:
            file.write(msgpack.packb(load))

    def pillar(self) -> None:
        """With the templates rendered, but their YAML not parsed and nothing stored."""
        grains = self._exchange(self._pillar_request, self._pillar)["grains"]
        for template in self._templates:
            template.render(grains=grains)
        self._key.sign(DEFAULT_SIGNING, self._key.public.encrypt(DEFAULT_ENCRYPTION, bytes(76))[0])

    def file(self, path: str) -> None:
        self._exchange(self._request, site.hash_of(path))
        with open(self._folder / path, "rb", buffering=0) as file:
            while chunk := file.read(min(_CHUNK, len(site.content_of(path)))):
                self._exchange(self._request, {"data": chunk, "dest": path})
        self._exchange(self._request, {"data": b"", "dest": path})

    def _exchange(self, request: bytes, result: object) -> dict[str, object]:
        load: dict[str, object] = msgpack.unpackb(self._session.open(request))
        self._session.seal(msgpack.packb(result))
        return load
