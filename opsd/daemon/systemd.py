"""The notification protocol of sd_notify(3). Outside systemd it does nothing."""

import os
import socket
import time
from contextlib import suppress


class Notifier:
    def __init__(self) -> None:
        # Taken out of the environment, so that workers do not inherit it.
        address = os.environ.pop("NOTIFY_SOCKET", "")
        self._address = "\0" + address[1:] if address.startswith("@") else address
        self._period = int(os.environ.get("WATCHDOG_USEC", 0)) / 1e6
        self._pinged = float("-inf")

    def send(self, *assignments: str) -> None:
        if self._address:
            with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as channel:
                channel.settimeout(1)
                channel.sendto("\n".join(assignments).encode(), self._address)

    def ping(self) -> None:
        """Call from the main loop only: the watchdog is there to notice when that stops."""
        if self._period and time.monotonic() - self._pinged >= self._period / 3:
            self._pinged = time.monotonic()
            self.send("WATCHDOG=1")
