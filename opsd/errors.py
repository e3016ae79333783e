"""Exceptions, sorted by what the caller does about them. Every message names a cause and a remedy."""

from enum import StrEnum


class OpsdError(Exception):
    """The work failed or was refused. The command line prints the message and exits with 1."""


class UsageError(OpsdError):
    """Wrong arguments or configuration: refuse to start, and exit with 2."""


class StoreError(OpsdError):
    """A store or source did not answer: retry, and never count it against an input."""


class LostObjectError(OpsdError):
    """The store answers, but no longer has a scene or product whole."""


class DamagedMetadataError(StoreError):
    """The store answers, but what it keeps about one object cannot be read."""


class NotReadyError(OpsdError):
    """The file is still being written: wait."""


class Refusal(StrEnum):
    """Why an input was refused; the `reason` label of the refusal metric."""

    EMPTY = "empty"
    DAMAGED = "damaged"
    FOREIGN = "foreign"
    MISNAMED = "misnamed"
    COVERAGE = "coverage"
    IMPLAUSIBLE = "implausible"
    AMBIGUOUS = "ambiguous"
    TOO_LARGE = "too_large"
    SIMULATED = "simulated"
    UNREADABLE = "unreadable"
    CRASHED = "crashed"


class BadInputError(OpsdError):
    """The file cannot be used: give up on it until it changes. The caller adds the file's name."""

    def __init__(self, reason: Refusal, cause: str) -> None:
        super().__init__(reason, cause)
        self.reason = reason
        self.cause = cause

    def __str__(self) -> str:
        return self.cause


class BadProductError(OpsdError):
    """A result failed validation, so nothing is published."""


def describe(error: BaseException) -> str:
    """A sentence for an operator. Only an error that nobody foresaw needs its type."""
    return str(error) if isinstance(error, OpsdError | OSError) else f"{type(error).__name__}: {error}"
