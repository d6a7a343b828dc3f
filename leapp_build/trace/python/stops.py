"""What ends a run of a tick early. None of these is an Exception, so the program's own handlers let them pass."""

from __future__ import annotations

from leapp_build.errors import Diagnostic


class Stop(BaseException):
    pass


class Restart(Stop):
    """Something was learnt that the runs so far did not allow for."""


class TailTooShort(Stop):
    def __init__(self, needed: float) -> None:
        """The program reads this far from the end of a list that grows for ever."""
        self.needed = needed


class TooManyChoices(Stop):
    """Enums, texts and None occur in too many combinations to keep a path or a mode for each."""


class Finished(Stop):
    """The path has reached the node's outputs."""


class Impossible(Stop):
    """No input takes this path."""


class Refusal(Stop):
    def __init__(self, problem: Diagnostic, certain: bool = True) -> None:
        """If it is not `certain`, we could not follow the code, which may yet do nothing wrong."""
        super().__init__(problem)
        self.problem, self.certain = problem, certain


class BadOutput(Refusal):
    """On some path, an output is not like that of the traced tick."""


class OutputMissing(BadOutput):
    """The tick's statements end, on some path, before they have given every output."""


class TooManyUnlike(Stop):
    """Paths that cannot be merged multiply, so blocks and loops must be run a step at a time."""
