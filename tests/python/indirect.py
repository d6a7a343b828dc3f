"""Controllers whose state is reached, compared or changed in a roundabout way. Each does so only late."""

import collections
import contextlib
import enum
import functools
import io
import math
import time
import weakref

import networkx
import numpy as np
import scipy.ndimage
import torch
from torch import nn

Preset = collections.namedtuple("Preset", "period height")
WALK, TROT = Preset(1.0, 0.1), Preset(0.5, 0.2)


class _Counts:
    ticks, gain = 0, 1.5

    def step(self, x):
        self.ticks += 1
        return self.act(x)


class MakesACountingClosure(_Counts):
    ramp = None

    def act(self, x):
        if self.ramp is None:
            calls = 0

            def ramp():
                nonlocal calls
                calls += 1
                return 2.0 if calls > 100 else 1.0

            self.ramp = ramp
        return x * self.ramp()


class KeepsAnInputInCallables(_Counts):
    def act(self, x):
        if self.ticks % 40 == 1:
            start = x.clone()
            self.path = lambda t: start * (1 - 0.001 * t)
            self.offset = functools.partial(torch.sub, start * 2)
            self.first = collections.defaultdict(lambda own=start * 3: own)
        return self.path(self.ticks) + self.offset(x) + self.first.default_factory()


class KeepsAMethodOfAnArray:
    project = None

    def step(self, x: np.ndarray):
        if self.project is None or x[0] > 1.9:
            self.project = np.outer(x, x).dot
        return self.project(x)


class QueuesCommands(_Counts):
    class SetGain:
        def __init__(self, gain):
            self.gain = gain

        def apply(self, robot):
            robot.gain = self.gain

    def __init__(self):
        self.pending = collections.deque()

    def act(self, x):
        while self.pending:
            self.pending.popleft().apply(self)
        if self.ticks == 100:
            self.pending.append(self.SetGain(2.0))
        return x * self.gain


class DispatchesEventsByName(_Counts):
    def __init__(self):
        self.events, self.handlers = [], {"up": self.up}

    def up(self):
        self.gain += 1

    def act(self, x):
        if self.events:
            self.handlers[self.events.pop()]()
        if self.ticks == 100:
            self.events.append("up")
        return x * self.gain


class WritesThroughAListOfArrays(_Counts):
    def __init__(self):
        self.undo, self.gains = collections.deque(maxlen=2), torch.ones(4)

    def act(self, x):
        if self.ticks == 50:
            self.undo.append(self.gains)
        if self.ticks == 100 and self.undo:
            self.undo.pop().fill_(2.0)
        return x * self.gains


class TestsALogTwiceOnOneLine(_Counts):
    def __init__(self):
        self.checks = []

    def act(self, x):
        if self.ticks % 50 == 0:
            self.checks.append(self.ticks < 100)
        return x * 0 if self.checks and not self.checks[-1] else x * 2


class CatchesAnEmptyList(_Counts):
    def __init__(self):
        self.plans = collections.deque(maxlen=2)

    def act(self, x):
        if self.ticks == 100:
            self.plans.append(x)
        try:
            self.ticks < 90 or self.plans[-1]
        except IndexError:
            return x * 2
        return x * 3 if self.ticks < 90 else x


class ComparesTheEndsOfALog(_Counts):
    def __init__(self):
        self.modes = ["stand", "stand"]

    def act(self, x):
        self.modes.append("walk" if self.ticks >= 100 else "stand")
        return x * 2 if self.modes[-1] is self.modes[-2] is not None else x * 0


class RemovesWhileItIterates(_Counts):
    def __init__(self):
        self.timers = collections.deque(maxlen=2)

    def act(self, x):
        if self.ticks == 100:
            self.timers.extend([130, 120])
        for due in self.timers:
            if self.ticks >= due:
                self.timers.remove(due)
                self.gain += 1
                break
        return x * self.gain


class SuppressesAnAssignment(_Counts):
    def __init__(self):
        self.overrides = {}

    def act(self, x):
        gain = 1.0
        if self.ticks > 100:
            gain = 2.0
        with contextlib.suppress(KeyError):
            gain = self.overrides["gain"]
        return x * gain


class KnowsItsPresetByIdentity(_Counts):
    gait = WALK

    def act(self, x):
        y = x * (2.0 if self.gait is TROT else 1.0)
        if self.ticks == 100:
            self.gait = TROT
        return y


class KeysByTheIdOfATensor(_Counts):
    def __init__(self):
        self.goal, self.other = torch.ones(4), torch.ones(4) * 2
        self.gains = {id(self.other): 3.0}

    def act(self, x):
        y = x * self.gains.get(id(self.goal), 1.5)
        if self.ticks == 100:
            self.goal = self.other
        return y


class ChangesItsClass(_Counts):
    def act(self, x):
        if self.ticks == 100:
            self.__class__ = _Running
        return x * 0.1


class _Running:
    def step(self, x):
        return x * 2


class CountsInSingletons:
    class Singleton(type):
        instances = {}  # noqa: RUF012

        def __call__(cls):
            return cls.instances.setdefault(cls, super().__call__())

    class Clock(metaclass=Singleton):
        pass

    def __init__(self):
        self.Clock().ticks = 0
        self.board = functools.cache(lambda: _Counts())

    def step(self, x):
        self.Clock().ticks += 1
        self.board().ticks += 2
        return x * (self.Clock().ticks > 100) + self.board().ticks


class CountsOnMembersAndTensors:
    def __init__(self):
        self.side, self.weight, self.ages = enum.Enum("Side", "LEFT").LEFT, torch.ones(4), weakref.WeakKeyDictionary()
        self.side.steps = self.weight.age = 0

    def step(self, x):
        self.side.steps += 1
        self.weight.age += 2
        self.ages[self] = self.ages.get(self, 0) + 3
        return x * self.weight + self.side.steps + self.weight.age + self.ages[self]


class CountsInAHook:
    def __init__(self):
        self.net, counter = nn.Linear(4, 4), _Counts()
        counter.act = lambda y: y * (1.0 if counter.ticks > 100 else 0.5)
        self.net.register_forward_hook(lambda _, __, y: counter.step(y))

    def step(self, x):
        return self.net(x)


class ChangesItsNetwork(_Counts):
    def __init__(self):
        self.net = nn.Sequential(nn.Linear(4, 4))
        self.halving = self.net.register_forward_hook(lambda _, __, y: y * 0.5)

    def act(self, x):
        if self.ticks > 100 and len(self.net) == 1:
            start = x.clone()
            self.halving.remove()
            self.net.register_forward_pre_hook(lambda _, given: (given[0] - start,))
            self.net.append(nn.Tanh())
        return self.net(x)


class CountsInLibraries:
    def __init__(self):
        self.optimiser = torch.optim.SGD([nn.Parameter(torch.ones(4))], lr=0.1)
        self.schedule, self.graph = torch.optim.lr_scheduler.StepLR(self.optimiser, 100, 0.5), networkx.DiGraph()
        self.graph.add_node("stand", ticks=0)

    def step(self, x):
        self.optimiser.step()
        self.schedule.step()
        self.graph.nodes["stand"]["ticks"] += 1
        return x * self.schedule.get_last_lr()[0] + self.graph.nodes["stand"]["ticks"]


class KeepsOddValues(_Counts):
    class Gain(float):
        pass

    class FaultError(Exception):
        pass

    def __init__(self):
        self.legs, self.gain, self.fault = np.array(["stance"] * 4), self.Gain(1), None

    def act(self, x):
        y = x * float(self.gain) + (self.legs[0] == "swing") + (self.fault.args[0] if self.fault else 0)
        if self.ticks in (100, 120):
            self.legs[0], self.fault = "swing", self.FaultError(self.ticks)
            self.gain = self.Gain(2) if self.ticks == 100 else self.Gain(3)
        return y


class LooksUpInItsOwnWay(_Counts):
    class Schedule(dict):
        def __getitem__(self, tick):
            return super().__getitem__(100 if tick >= 100 else 0)

    def __init__(self):
        self.gains = self.Schedule({0: 1.5, 100: 2.0})

    def act(self, x):
        return x * self.gains[self.ticks] if self.ticks >= 90 else x


class TakesPowers(_Counts):
    def act(self, x):
        return x * 2 ** -(self.ticks // 100) + min(2**self.ticks, 8) + 3 ** (self.ticks % 39) % 7


class NeedsTheTypeOfAMergedNumber(_Counts):
    def __init__(self):
        self.count = torch.zeros(2)

    def act(self, x):
        count = self.count[0] if self.ticks > 100 else 0.0
        count += 1
        contact = x.numpy()[0] < 0 if self.ticks > 100 else np.False_
        index = min(2, math.inf if self.ticks > 120 else 1) if self.ticks > 100 else 0
        return x * self.count[0] * float(np.array([1.5, 2.0, 3.0])[index]) + bool(~contact)


class GuardsAListByASetAndAFlag(_Counts):
    def __init__(self):
        self.started, self.gains, self.is_ready = set(), [1.0], False

    def act(self, x):
        if self.ticks > 100 and "ramp" not in self.started:
            self.started.add("ramp")
            self.gains.append(2.0)
        if not self.is_ready and x[0] > 1:
            self.gains.append(x[1].item())
            self.is_ready = True
        return x * sum(self.gains)


class WritesIntoACopyOfACopy:
    def step(self, x):
        total, scaled = 0.0, x.clone()
        for value in scaled:
            if value > 0:
                scaled = scaled * 2
            scaled[3] -= 1
            total = total + value
        return x + total


class ActsThroughItsLog:
    def __init__(self):
        self.log, self.counter = [], _Counts()
        self.counter.act = lambda x: x

    def step(self, x):
        command = {"gain": 1.0}
        self.log.extend(self.counter.step(x) is None for _ in range(2))
        self.log.append(command)
        if x[0] > 1:
            self.log[-1]["gain"] = 0.0
        return x * command["gain"] + self.counter.ticks


class FiltersAConstantInCompiledCode:
    def step(self, x: np.ndarray):
        return (x if x[0] > 0 else -x) + scipy.ndimage.uniform_filter1d(np.arange(4.0), 3)


class KnowsNanByIdentity:
    def __init__(self):
        self.first = np.nan

    def step(self, x):
        if self.first is np.nan and x[0] > 1:
            self.first = x[1].item()
        return x if self.first is np.nan else x * self.first


class SendsUnderHandlers:
    errors = (BlockingIOError, TimeoutError)

    def __init__(self):
        self.link, self.times = io.BytesIO(), []

    def step(self, x):
        try:
            began = time.perf_counter()
            y = x * 2 if x[0] > 0 else x
            while True:
                try:
                    self.link.write(b".")
                    break
                except self.errors:
                    time.sleep(0)
            self.times.append(max(0.0, time.perf_counter() - began))
        except Exception:
            return x * 0
        return y
