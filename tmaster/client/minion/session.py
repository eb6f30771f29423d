"""What a minion says and checks. No I/O."""

import hashlib
import os
from collections.abc import Mapping
from functools import cached_property
from typing import Any

from tmaster.errors import AuthenticationError, BadMessage, TmasterError
from tmaster.sansio.crypto.crypticle import Crypticle, new_key
from tmaster.sansio.crypto.rsa import DEFAULT_ENCRYPTION, DEFAULT_SIGNING, SIGNINGS, PrivateKey, PublicKey
from tmaster.sansio.wire.codec import as_bytes, pack, unpack
from tmaster.sansio.wire.envelope import CURRENT_VERSION, TOK_MESSAGE
from tmaster.sansio.wire.fields import Load, required


class KeyPending(TmasterError):
    """The master has not accepted the key yet, or has no room. Try again later."""


class KeyRefused(TmasterError):
    """The master has rejected the key, or knows another for this id."""


class UntrustedMaster(TmasterError):
    """The other side did not prove that it holds the master's key."""


class MasterBusy(TmasterError):
    """The master did not act on the request. It may be sent again."""


def new_nonce() -> str:
    return os.urandom(16).hex()


class MinionSession:
    def __init__(
        self,
        id: str,
        key: PrivateKey,
        master_key: PublicKey | None = None,
        enc_algo: str = DEFAULT_ENCRYPTION,
        sig_algo: str = DEFAULT_SIGNING,
    ) -> None:
        self.id = id
        self.key = key
        self.master_key = master_key
        self.algorithms = {"enc_algo": enc_algo, "sig_algo": sig_algo}
        self.publish_port = 0
        self.publishes: Crypticle | None = None
        self.requests: Crypticle | None = None
        self._serial = 0
        self._token = new_key().encode()

    @cached_property
    def tok(self) -> bytes:
        return self.key.sign_x931(TOK_MESSAGE)

    def sign_in_request(self, nonce: str, **fields: object) -> bytes:
        load = {"cmd": "_auth", "id": self.id, "pub": self.key.public.pem, "nonce": nonce, **self.algorithms, **fields}
        if self.master_key is not None:
            (load["token"],) = self.master_key.encrypt(self.algorithms["enc_algo"], self._token)
        return pack({"enc": "clear", "load": load, "version": CURRENT_VERSION})

    def take_sign_in_reply(self, packed: bytes, nonce: str) -> None:
        reply = unpack(packed)
        if not isinstance(reply, dict) or "sig" not in reply:
            raise MasterBusy(f"the authentication was not decided: {reply!r:.200}")
        signed = as_bytes(reply.get("load"))
        body = _map(unpack(signed))
        offered = PublicKey.from_pem(as_bytes(body["pub_key"])) if "pub_key" in body else None
        master = self.master_key or offered
        if body.get("nonce") != nonce or (master and not self._is_signed(master, signed, reply["sig"])):
            raise UntrustedMaster("the reply to the authentication is not signed by the master's key")
        if master is None or offered is None:
            if body.get("ret") is False:
                raise KeyRefused(f"the master refuses the key of {self.id!r}")
            raise KeyPending("the master is full" if body.get("ret") == "full" else "the key is not accepted yet")
        publish_key, session_key = self._decrypt(body.get("aes")), self._decrypt(body.get("session"))
        if not master.verifies_x931(hashlib.sha256(publish_key).hexdigest().encode(), as_bytes(body.get("sig"))):
            raise UntrustedMaster("the AES key is not signed by the master's key")
        if self.master_key is not None and self._decrypt(body.get("token", b"")) != self._token:
            raise UntrustedMaster("the master did not return the token")
        if self.publishes is None or self.publishes.key != publish_key.decode():
            self.publishes, self._serial = Crypticle(publish_key.decode()), 0
        self.master_key, self.requests = master, Crypticle(session_key.decode())
        self.publish_port = required(body, "publish_port", int)

    def load(self, command: str, fields: Mapping[str, object], nonce: str, now: float) -> Load:
        return {"cmd": command, "id": self.id, "nonce": nonce, "ts": int(now), "tok": self.tok, **fields}

    def request(self, load: Load) -> bytes:
        assert self.requests is not None
        sealed = self.requests.seal(pack(load))
        return pack({"enc": "aes", "load": sealed, "version": CURRENT_VERSION, "id": self.id, **self.algorithms})

    def result(self, packed: bytes, nonce: str) -> Any:
        """Raises AuthenticationError where authenticating again would help."""
        assert self.requests is not None
        reply = unpack(packed)
        if not isinstance(reply, dict):
            return unpack(self.requests.open(as_bytes(reply), nonce.encode()))
        if "pillar" not in reply:
            raise MasterBusy(str(reply.get("error"))[:200])
        sealed = _map(unpack(Crypticle(self._decrypt(reply.get("key")).decode()).open(as_bytes(reply["pillar"]))))
        signed = as_bytes(sealed.get("data"))
        data = _map(unpack(signed))
        assert self.master_key is not None
        is_for_us = data.get("nonce") == nonce and data.get("key") == reply["key"]
        if not (is_for_us and self._is_signed(self.master_key, signed, sealed.get("sig"))):
            raise UntrustedMaster("the pillar is not signed by the master's key")
        return data.get("pillar")

    def hello(self) -> bytes:
        assert self.publishes is not None
        load = self.publishes.seal(pack({"id": self.id, "tok": self.tok}))
        return pack({"enc": "aes", "version": CURRENT_VERSION, "load": load})

    def job(self, packed: bytes, *, must_be_signed: bool) -> Load:
        """Raises AuthenticationError if the publish is under another key."""
        assert self.publishes is not None and self.master_key is not None
        envelope = _map(unpack(packed))
        sealed, algorithm = as_bytes(envelope.get("load")), envelope.get("sig_algo")
        if must_be_signed and not (
            isinstance(algorithm, str)
            and algorithm in SIGNINGS
            and self.master_key.verifies(algorithm, sealed, as_bytes(envelope.get("sig", b"")))
        ):
            raise UntrustedMaster("a publish is not signed by the master's key")
        job = _map(unpack(self.publishes.open(sealed)))
        serial = required(job, "serial", int)
        if serial <= self._serial:
            raise UntrustedMaster("a publish repeats an earlier serial")
        self._serial = job.pop("serial")
        return job

    def _is_signed(self, master: PublicKey, message: bytes, signature: object) -> bool:
        return master.verifies(self.algorithms["sig_algo"], message, as_bytes(signature))

    def _decrypt(self, field: object) -> bytes:
        try:
            return self.key.decrypt(self.algorithms["enc_algo"], as_bytes(field))
        except AuthenticationError:
            raise UntrustedMaster("the reply is not encrypted to this minion's key") from None


def _map(value: object) -> Load:
    if not isinstance(value, dict):
        raise BadMessage("the master sent something other than a map")
    return value
