import logging
import signal
import sys

import pytest
import structlog

from opsd.cli.main import main
from opsd.daemon.instance import SYSTEM_CLOCK
from opsd.daemon.loop import engine
from opsd.daemon.worker.run import run_job
from tests.daemon.rig import Answer, Rig


class ThreadWorker:
    """The worker's code without its process, which would cost each test an import of torch."""

    def run(self, job, timeout_seconds):
        return run_job(job)

    def close(self):
        pass


@pytest.fixture
def live(tmp_path):
    """Real processes on the real clock."""
    return Rig(tmp_path).configure()


@pytest.fixture
def rig(live, monkeypatch, capsys):
    """Commands run in this process, at the time `rig.now`."""

    def opsd(*arguments, status=0):
        monkeypatch.setattr(sys, "argv", ["opsd", *live.words(arguments)])
        with pytest.raises(SystemExit) as exit_:
            main()
        answer = Answer(exit_.value.code or 0, *capsys.readouterr())
        assert status in (None, answer.status), answer.out + answer.err
        return answer

    monkeypatch.setattr(live, "opsd", opsd)
    monkeypatch.setattr(SYSTEM_CLOCK, "now", lambda: live.now)
    monkeypatch.setattr(engine, "Worker", ThreadWorker)
    monkeypatch.setattr(logging.root, "handlers", [])
    handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}
    yield live
    structlog.reset_defaults()
    logging.captureWarnings(False)
    for number, handler in handlers.items():
        signal.signal(number, handler)
