"""JSON logs, or readable lines on a terminal."""

import logging
import sys
from datetime import datetime
from typing import Any

import structlog

from opsd.times import format_time

_FIRST = ("timestamp", "level", "event")


def configure_logging(level: int = logging.INFO) -> None:
    shared: list[Any] = [structlog.processors.add_log_level, structlog.processors.TimeStamper("iso"), _tidy]
    render: list[Any] = [structlog.processors.format_exc_info, structlog.processors.JSONRenderer()]
    if sys.stderr.isatty():
        render = [
            structlog.dev.ConsoleRenderer(
                exception_formatter=structlog.dev.plain_traceback, repr_native_str=True, sort_keys=False
            )
        ]
    structlog.configure(
        processors=[*shared, *render],
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=lambda *names: _StandardError(),
    )
    # Libraries' warnings take the same form, so that every line of the journal parses.
    handler = logging.StreamHandler()
    strip = structlog.stdlib.ProcessorFormatter.remove_processors_meta
    handler.setFormatter(
        structlog.stdlib.ProcessorFormatter(processors=[strip, *render], foreign_pre_chain=shared)
    )
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.captureWarnings(True)


class _StandardError:
    def msg(self, line: str) -> None:
        # A log on a full disk must not stop the daemon.
        try:
            sys.stderr.write(line + "\n")
        except OSError:
            return

    debug = info = warning = error = critical = exception = msg


def _tidy(logger: Any, method: str, event: dict[str, Any]) -> dict[str, Any]:
    return {
        name: format_time(value) if isinstance(value, datetime) else value
        for name, value in sorted(event.items(), key=lambda item: item[0] not in _FIRST)
        if value not in (None, "")
    }
