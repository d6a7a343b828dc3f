"""The side that a tick did not take does not act on the world, and leaves the program as it was."""

import logging
import os
import random
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from tests.python.harness import annotated, assert_faithful, declared


def acting(action):
    class Controller:
        def step(self, x):
            if x[0] > 50:
                action(x)
                return x * 0
            return x

    return Controller


def append(path):
    with open(path, "a") as file:
        file.write("fallen")


ACTIONS = {
    "open": lambda path, x: append(path),
    "pathlib": lambda path, x: Path(path).write_text("fallen"),
    "os": lambda path, x: os.mkdir(path),
    "subprocess": lambda path, x: subprocess.run([sys.executable, "-c", f"open({path!r}, 'w')"]),
    "torch": lambda path, x: torch.save(x, path),
    "numpy": lambda path, x: np.savetxt(path, x.numpy()),
}


@pytest.mark.parametrize("name", ACTIONS)
def test_a_file_is_not_written_and_the_line_is_named(name, tmp_path):
    path = str(tmp_path / "made")
    node = annotated(acting(lambda x: ACTIONS[name](path, x))).pipeline.nodes[0]
    assert not list(tmp_path.iterdir())
    assert not node.refusals
    warning = next(each for each in node.notes if each.level == "warning")
    assert "only some paths" in warning.message
    assert warning.where.file.endswith("test_world.py")


def test_a_library_that_writes_unasked_is_stopped(tmp_path):
    path = str(tmp_path / "made")
    node = annotated(acting(lambda x: np.ones(2).tofile(path))).pipeline.nodes[0]
    assert not list(tmp_path.iterdir())
    assert "act on the world" in node.refusals[0].message


def test_nothing_is_sent_printed_or_logged(capfd, caplog):
    ours, theirs = socket.socketpair()

    def report(x):
        ours.sendall(b"fallen")
        print("fallen", x)
        sys.stderr.write("fallen")
        os.write(1, b"fallen")
        logging.getLogger("robot").error("fallen")

    with ours, theirs:
        assert not declared(acting(report)).pipeline.nodes[0].refusals
        theirs.setblocking(False)
        with pytest.raises(BlockingIOError):
            theirs.recv(1)
    assert "fallen" not in "".join((*capfd.readouterr(), caplog.text))


@pytest.mark.parametrize("leave", [sys.exit, os._exit])
def test_a_side_that_exits_is_a_check(leave):
    make = acting(lambda x: leave(1))
    assert [port.name for port in assert_faithful(declared(make), make).inputs] == ["x"]


def test_objects_code_and_generators_are_left_as_python_left_them():
    class Controller:
        def __init__(self):
            self.total, self.seen, self.ticks = torch.zeros(4), [], 0

        def step(self, x):
            self.ticks += 1
            if x[0] > 50:
                self.total += 1
                self.seen.append(random.random())
                self.fallen = True
            return x + self.total

    controller, code, state = Controller(), Controller.step.__code__, random.getstate()
    assert not annotated(lambda: controller).pipeline.nodes[0].refusals
    assert (controller.ticks, controller.seen, controller.total.tolist()) == (3, [], [0] * 4)
    assert type(controller.ticks) is int
    assert not hasattr(controller, "fallen")
    assert Controller.step.__code__ is code
    assert random.getstate() == state
