"""Runs `gpg` for the workers, so that each ciphertext is decrypted once. The plaintexts stay in memory."""

import hashlib
import subprocess
from functools import partial
from typing import Any

from tmaster.errors import TmasterError
from tmaster.runtime.cache import SizedCache
from tmaster.runtime.tasks import SingleFlight
from tmaster.runtime.threads import Threads
from tmaster.runtime.turns import Turns
from tmaster.sansio.wire.codec import as_bytes

CACHE_BYTES = 128 * 2**20
_AT_ONCE = 4  # gpg-agent serves them in turn anyway.
_SECONDS = 60

Outcome = tuple[bytes, str]  # The plaintext, or why there is none.


class Decrypter:
    def __init__(self, threads: Threads) -> None:
        self._threads = threads
        self._plaintexts: SizedCache[bytes, bytes] = SizedCache(CACHE_BYTES)
        self._running: SingleFlight[bytes, Outcome] = SingleFlight()
        self._turns = Turns(_AT_ONCE)

    async def answer(self, asked: dict[str, Any]) -> list[Outcome]:
        """`ring` stands for the state of the key ring, so a removed key stops working at once."""
        keydir, outcomes = asked["keydir"], []
        for block in map(as_bytes, asked["blocks"]):
            key = hashlib.sha256(repr((keydir, asked["ring"])).encode() + block).digest()
            plain = self._plaintexts.get(key)
            outcomes.append(
                (plain, "") if plain else await self._running.run(key, partial(self._open, key, keydir, block))
            )
        return outcomes

    async def _open(self, key: bytes, keydir: str, block: bytes) -> Outcome:
        async with self._turns:
            plain, reason = await self._threads.run(_run_gpg, keydir, block)
        if plain:
            self._plaintexts.put(key, plain, len(plain))
        return plain, reason


def _run_gpg(keydir: str, block: bytes) -> Outcome:
    command = ["gpg", f"--homedir={keydir}", "--batch", "--no-tty", "--decrypt"]
    try:
        done = subprocess.run(command, input=block, capture_output=True, check=False, timeout=_SECONDS)
    except FileNotFoundError:
        raise TmasterError("the gpg program is not installed on the master") from None
    except subprocess.TimeoutExpired:
        raise TmasterError(f"gpg did not finish in {_SECONDS} seconds") from None
    return done.stdout, done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
