import sys

import pytest

from leapp_build.api import script
from leapp_build.trace.annotations import listening


class Notebook:
    """A listener that writes down what it hears, and answers with copies as a probe run does."""

    def __init__(self):
        self.calls = []

    def __getattr__(self, call):
        def hear(*args, **kwargs):
            self.calls.append((call, *args, *([kwargs] if kwargs else [])))
            if call in ("inputs", "state", "update_state", "buffers"):
                return {name: value + 1 for name, value in args[1].items()}
            return None

        return hear

    def heard(self, call):
        return [each[1:] for each in self.calls if each[0] == call]

    def ports(self, call):
        return [port for each in self.heard(call) for port in each[1]]


@pytest.fixture
def notebook():
    with listening(listener := Notebook()):
        yield listener


@pytest.fixture(autouse=True)
def clean_process(monkeypatch):
    def aliased():
        return {name: module for name, module in sys.modules.items() if name.partition(".")[0] == "leapp"}

    before = aliased()
    monkeypatch.setattr(script, "assumed", [])
    yield
    script.discard()
    for name in aliased():
        del sys.modules[name]
    sys.modules.update(before)
