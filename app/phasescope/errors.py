"""Faults that end a command with one message, and the exit statuses."""

SLO_MISSED = 1  # or a regression. CI reads it as a verdict on the server, so no error may exit with it.
BAD_INPUT = 2
RUN_FAILED = 3


class PhasescopeError(Exception):
    """The message names the cause and the fix."""

    exit_status = RUN_FAILED


class InputError(PhasescopeError):
    """A wrong flag, profile or file."""

    exit_status = BAD_INPUT


class ServerError(PhasescopeError):
    """The server cannot be used."""


class EngineError(PhasescopeError):
    """phasescope's own workers cannot send load."""
