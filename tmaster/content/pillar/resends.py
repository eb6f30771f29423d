"""Lets a minion's resend join the render that its first try began, and drops renders that nobody waits for.

A stock minion sends a request three times, 60 seconds apart. A resend must not start a second render, yet a request
that is really new must not get a pillar that was read before it was asked for. So a request joins an equal one of the
same minion only if

- it has the same nonce, as stock resends of `_pillar` do; or
- the render has not begun; or
- the earlier try is as old as a stock minion lets it get, so that this one is its repeat.

A render whose callers have all left when its turn comes is dropped. One that has begun ends in its own time, since the
resend may be on its way. The answer to a slow render is kept, for a minion that stopped listening just before it came.
"""

import hashlib
from collections.abc import Callable, Coroutine
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

from twisted.internet.defer import Deferred, fail, succeed
from twisted.internet.interfaces import IReactorTime
from twisted.python.failure import Failure

from tmaster.errors import LimitExceeded
from tmaster.runtime.cache import SizedCache

REPEAT_FROM_SECONDS, REPEAT_UNTIL_SECONDS = 58.0, 65.0  # Around a stock minion's `request_channel_timeout`.
SLOW_SECONDS = 1.0  # No minion gives up sooner.
KEPT_BYTES = 16 * 2**20
MAX_REQUESTS_PER_MINION = 64  # Unanswered, so that one minion cannot crowd out the others.

# Gives the packed answer. It is given the pool's `may_begin`.
Render = Callable[[Callable[[], bool]], Coroutine[Any, Any, bytes]]


class AskingMinion(Protocol):
    @property
    def id(self) -> str: ...

    @property
    def fingerprint(self) -> str: ...

    def has_left(self) -> bool: ...


@dataclass(slots=True, eq=False)
class _SharedRender:
    question: object
    nonce: str
    first_asked: float
    last_asked: float
    has_begun: bool = False
    tries: list[tuple[AskingMinion, Deferred[bytes]]] = field(default_factory=list)

    def may_begin(self) -> bool:
        self.has_begun = not all(minion.has_left() for minion, _ in self.tries)
        return self.has_begun


class _KeptAnswer(NamedTuple):
    answer: bytes
    nonce: str
    last_asked: float
    digest: bytes  # Of the question, if the answer came too late for the last try.


class Resends:
    def __init__(self, clock: IReactorTime) -> None:
        self._clock = clock
        self._renders: dict[tuple[str, str], list[_SharedRender]] = {}
        self._kept: SizedCache[tuple[str, str], _KeptAnswer] = SizedCache(KEPT_BYTES)

    def answer(self, minion: AskingMinion, nonce: str, question: object, render: Render) -> Deferred[bytes]:
        """A request without a nonce joins any equal one that is under way."""
        now, sender = self._clock.seconds(), (minion.id, minion.fingerprint)
        if kept := self._kept.get(sender):
            if nonce and nonce == kept.nonce:
                return succeed(kept.answer)
            if kept.digest and _is_repeat(now - kept.last_asked) and kept.digest == _digest(question):
                self._kept.pop(sender)
                return succeed(kept.answer)
        renders = self._renders.setdefault(sender, [])
        if sum(len(shared.tries) for shared in renders) >= MAX_REQUESTS_PER_MINION:
            return fail(LimitExceeded(f"{MAX_REQUESTS_PER_MINION} requests of this minion are under way"))
        result: Deferred[bytes] = Deferred()
        for shared in renders:
            may_join = nonce == shared.nonce or not shared.has_begun or _is_repeat(now - shared.last_asked)
            if may_join and question == shared.question:
                shared.nonce, shared.last_asked = nonce, now
                shared.tries.append((minion, result))
                return result
        shared = _SharedRender(question, nonce, now, now, tries=[(minion, result)])
        renders.append(shared)
        Deferred.fromCoroutine(render(shared.may_begin)).addBoth(self._conclude, sender, shared)
        return result

    def _conclude(self, outcome: bytes | Failure, sender: tuple[str, str], shared: _SharedRender) -> None:
        self._renders[sender].remove(shared)
        if not self._renders[sender]:
            del self._renders[sender]
        now = self._clock.seconds()
        if isinstance(outcome, bytes) and now - shared.first_asked >= SLOW_SECONDS:
            digest = _digest(shared.question) if _is_repeat(now - shared.last_asked) else b""
            self._kept.put(sender, _KeptAnswer(outcome, shared.nonce, shared.last_asked, digest), len(outcome))
        for _, result in shared.tries:
            if isinstance(outcome, Failure):
                result.errback(outcome)
            else:
                result.callback(outcome)


def _is_repeat(seconds_later: float) -> bool:
    return REPEAT_FROM_SECONDS <= seconds_later <= REPEAT_UNTIL_SECONDS


def _digest(question: object) -> bytes:
    return hashlib.sha256(ascii(question).encode()).digest()
