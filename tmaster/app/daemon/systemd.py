"""Tells systemd when the master is ready, that its reactor turns, and when it stops. See sd_notify(3)."""

import contextlib
import os
import socket

from twisted.internet.task import LoopingCall


class SystemdNotifier:
    """It does nothing unless systemd asks."""

    def __init__(self) -> None:
        # Taken out, or the workers and a site's commands would speak for the master.
        address = os.environ.pop("NOTIFY_SOCKET", "")
        self._address = "\0" + address[1:] if address.startswith("@") else address
        self._watchdog_seconds = int(os.environ.pop("WATCHDOG_USEC", "0")) / 1e6
        os.environ.pop("WATCHDOG_PID", None)
        self._beat = LoopingCall(self._say, "WATCHDOG=1")

    def ready(self) -> None:
        self._say("READY=1")
        if self._watchdog_seconds:
            self._beat.start(self._watchdog_seconds / 4)

    def stopping(self) -> None:
        self._say("STOPPING=1")

    def stopped(self) -> None:
        if self._beat.running:
            self._beat.stop()

    def _say(self, state: str) -> None:
        if self._address:
            # If systemd cannot hear, it acts on the silence.
            with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as channel:
                channel.sendto(state.encode(), socket.MSG_DONTWAIT, self._address)
