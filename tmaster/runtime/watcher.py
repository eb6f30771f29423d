"""Changes to folders, through inotify.

Twisted's own class ends every watch when one watched folder goes, and hides queue overflows. This one also lets a
reader `poll` first, so that it sees every change made before its request arrived.
"""

import contextlib
import ctypes
import errno
import os
import select
import struct
import threading
from collections.abc import Callable
from pathlib import Path

from twisted.application.service import Service
from twisted.internet.interfaces import IReactorFDSet, IReadDescriptor
from twisted.logger import Logger
from twisted.python.failure import Failure
from zope.interface import implementer

# From <sys/inotify.h>.
_MODIFY, _ATTRIB, _CLOSE_WRITE, _MOVED_FROM, _MOVED_TO, _CREATE, _DELETE = 0x2, 0x4, 0x8, 0x40, 0x80, 0x100, 0x200
_DELETE_SELF, _MOVE_SELF, _OVERFLOW, _IGNORED, _ONLY_FOLDER = 0x400, 0x800, 0x4000, 0x8000, 0x1000000
_ENTRY_CHANGES = _MODIFY | _ATTRIB | _CLOSE_WRITE | _MOVED_FROM | _MOVED_TO | _CREATE | _DELETE
_HEADER = struct.Struct("iIII")
_READ_BYTES = 64 * 1024

# Gets the name of the entry that changed. None means that anything may have: rescan, and watch the folder anew.
Listener = Callable[[str | None], None]


@implementer(IReadDescriptor)
class Watcher(Service):
    """A watch is on one folder's own entries. Listeners run on the reactor and should only take note."""

    _log = Logger()

    def __init__(self, reactor: IReactorFDSet, name: str) -> None:
        self.setName(name)
        self._reactor = reactor
        self._descriptor = -1
        self._listeners: dict[int, list[Listener]] = {}

    def startService(self) -> None:
        super().startService()
        self._libc = ctypes.CDLL(None, use_errno=True)
        self._descriptor = self._libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)
        if self._descriptor < 0:
            self._log.warn("cannot watch files: {reason}", reason=os.strerror(ctypes.get_errno()))
        else:
            self._news = select.poll()  # A third of the cost of a read that finds nothing.
            self._news.register(self._descriptor, select.POLLIN)
            self._reactor.addReader(self)

    def stopService(self) -> None:
        super().stopService()
        if self._descriptor >= 0:
            self._reactor.removeReader(self)
            # The kernel takes 10 to 20 ms to let the watches go.
            threading.Thread(target=os.close, args=[self._descriptor], name=self.name).start()
        self._descriptor = -1
        self._listeners.clear()

    def watch(self, folder: Path | str, listener: Listener) -> int | None:
        """None if the folder cannot be watched. Watching again with an equal listener changes nothing."""
        if self._descriptor < 0:
            return None
        mask = _ENTRY_CHANGES | _DELETE_SELF | _MOVE_SELF | _ONLY_FOLDER
        watch: int = self._libc.inotify_add_watch(self._descriptor, os.fsencode(folder), mask)
        if watch < 0:
            if ctypes.get_errno() == errno.ENOSPC:
                self._log.debug("cannot watch {folder!r}: raise fs.inotify.max_user_watches", folder=str(folder))
            return None
        listeners = self._listeners.setdefault(watch, [])
        if listener not in listeners:
            listeners.append(listener)
        return watch

    def unwatch(self, watch: int, listener: Listener) -> None:
        with contextlib.suppress(KeyError, ValueError):
            self._listeners[watch].remove(listener)
            if not self._listeners[watch]:
                del self._listeners[watch]
                self._libc.inotify_rm_watch(self._descriptor, watch)

    def poll(self) -> None:
        """Tells the listeners of every change so far. One system call if there is none."""
        while self._descriptor >= 0 and self._news.poll(0):
            try:
                events = os.read(self._descriptor, _READ_BYTES)
            except BlockingIOError:
                return
            offset = 0
            while offset < len(events):
                watch, mask, _, length = _HEADER.unpack_from(events, offset)
                offset += _HEADER.size + length
                self._announce(watch, mask, os.fsdecode(events[offset - length : offset].rstrip(b"\0")))

    def _announce(self, watch: int, mask: int, name: str) -> None:
        if mask & _OVERFLOW:
            listeners = [listener for group in self._listeners.values() for listener in group]
        elif mask & _IGNORED:
            listeners = self._listeners.pop(watch, [])
        else:
            listeners = list(self._listeners.get(watch, ()))
        for listener in listeners:
            try:
                listener(name or None)
            except Exception:  # noqa: BLE001 (the reactor would drop this reader for good)
                self._log.failure("a listener for file changes failed")

    def doRead(self) -> None:
        self.poll()

    def fileno(self) -> int:
        return self._descriptor

    def connectionLost(self, reason: Failure) -> None:
        """The reactor is shutting down; `stopService` closes the descriptor."""

    def logPrefix(self) -> str:
        return "watcher"
