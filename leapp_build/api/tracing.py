"""Who hears the annotations now, and where the API's warnings go."""

from __future__ import annotations

import logging

from leapp_build.errors import Diagnostic
from leapp_build.trace.annotations import Listener, listener

logger = logging.getLogger("leapp_build")

_LEVELS = {"error": logging.ERROR, "warning": logging.WARNING, "note": logging.INFO}
_muted: Listener | None = None
_warned: set[Diagnostic] = set()


def active() -> Listener | None:
    current = listener()
    return None if current is _muted else current


def mute(host: Listener | None) -> None:
    """A build listens for as long as its entry runs, but annotations after the entry's own `stop` are no-ops."""
    global _muted
    _muted = host
    _warned.clear()


def log(diagnostic: Diagnostic) -> None:
    logger.log(_LEVELS[diagnostic.level], "%s", diagnostic, extra={"diagnostic": diagnostic})


def warn(message: str, hint: str = "") -> None:
    """At the user's line, once in a trace."""
    from leapp_build.trace.frames import user_location

    diagnostic = Diagnostic(message, user_location(), hint, "warning")
    if diagnostic not in _warned:
        _warned.add(diagnostic)
        log(diagnostic)
