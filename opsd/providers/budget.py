"""How much the providers may send in a UTC day. All processes of a site share one count."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from opsd.errors import StoreError
from opsd.storage.atomic import locked, write_atomically


class BudgetSpentError(StoreError):
    """Nothing more of this urgency is fetched today."""


@dataclass
class Budget:
    folder: Path
    daily_bytes: float
    now: Callable[[], datetime]
    # What live hours take in a day. Older hours and references get only what these leave.
    live_bytes: float = 0

    def left(self, live: bool) -> float:
        hours_to_come = 24 - self.now().hour
        reserved = 0 if live else self.live_bytes * hours_to_come / 24
        return max(self.daily_bytes - self.spent() - reserved, 0)

    def ask(self, size: float, live: bool = False) -> None:
        if size > self.left(live):
            share = "" if live else ", but for what live hours need"
            raise BudgetSpentError(
                f"today's download budget of {self.daily_bytes / 1e9:g} GB is spent{share}; "
                "fetching goes on at 00:00 UTC, or when `daily_download_gigabytes` is raised"
            )

    def count(self, size: int) -> None:
        with locked(self.folder):
            total = {f"{self.now():%F}": self.spent() + size}
            write_atomically(self.folder / "budget.json", json.dumps(total).encode())

    def spent(self) -> int:
        try:
            return json.loads((self.folder / "budget.json").read_bytes()).get(f"{self.now():%F}", 0)
        except FileNotFoundError:
            return 0
