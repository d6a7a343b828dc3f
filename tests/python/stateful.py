"""Controllers that keep Python values from tick to tick."""

import collections
import datetime
import enum
import functools
import io
import statistics
import sys
import threading
import time
import weakref
from dataclasses import dataclass, field
from types import SimpleNamespace

import numpy as np
import torch
from scipy.spatial.transform import Rotation
from torch import nn


class LateCounter:
    ticks = 0

    def step(self, x):
        self.ticks += 1
        return x * (3 if self.ticks > 120 else 1) + self.ticks % 7 + self.ticks // 9


class Clock:
    def __init__(self):
        self.time = 0

    def step(self, x: np.ndarray):
        self.time += 0.02
        return x + np.sin(2 * np.pi * self.time / 0.8)


class InAClosure:
    def __init__(self):
        level, seen = 0.0, False

        def step(x):
            nonlocal level, seen
            level, seen = 0.9 * level + x[0].item(), seen or x[1].item() > 1.5
            return x * level + seen

        self.step = step


COUNT = 0


class InAGlobal:
    def __init__(self):
        global COUNT
        COUNT = 0

    def step(self, x):
        global COUNT
        COUNT = 0 if x[0] > 1 else COUNT + 1
        return x * COUNT


class InADefault:
    def __init__(self):
        def step(x, memory={"last": None}):  # noqa: B006
            last, memory["last"] = memory["last"], x.clone()
            return x if last is None else x - last

        self.step = step


class InAClassAttribute:
    def __init__(self):
        type(self).calls = 0

    def step(self, x):
        type(self).calls += 1
        return x * self.calls


class Gait(enum.IntEnum):
    STAND, WALK, RUN = 0, 1, 2


class Enums:
    def __init__(self):
        self.gait = Gait.STAND

    def step(self, x):
        match self.gait:
            case Gait.STAND if x[0] > 0.5:
                self.gait = Gait.WALK
            case Gait.WALK:
                self.gait = Gait.RUN if x[0] > 1 else Gait.STAND if x[0] < -1 else self.gait
            case Gait.RUN if x[0] < 0:
                self.gait = Gait(self.gait - 1)
        return x * self.gait


class Texts:
    def __init__(self):
        self.mode, self.waited = "idle", 0

    def idle(self, x):
        self.mode = "moving" if x[0] > 0 else "idle"
        return x * 0

    def moving(self, x):
        self.waited += 1
        if self.waited == 5:
            self.mode, self.waited = "idle", 0
        return x * self.waited

    def step(self, x):
        return getattr(self, self.mode)(x)


class StateObjects:
    class Hold:
        def run(self, x):
            return x * 0, "track" if x[0] > 0 else "hold"

    class Track:
        ticks = 0

        def run(self, x):
            self.ticks += 1
            return x * self.ticks, "hold" if x[1] > 0.5 else "track"

    def __init__(self):
        self.states = {"hold": self.Hold(), "track": self.Track()}
        self.current = self.states["hold"]

    def step(self, x):
        y, following = self.current.run(x)
        self.current = self.states[following]
        return y


class NewStateObjects:
    @dataclass
    class Ramp:
        start: torch.Tensor
        share: float = 0.0

    def __init__(self):
        self.ramp = None

    def step(self, x):
        if self.ramp is None:
            if x[0] > 0.5:
                self.ramp = self.Ramp(x.clone())
            return x
        self.ramp.share += 0.25
        y = self.ramp.start * self.ramp.share
        if self.ramp.share >= 1:
            self.ramp = None
        return y


class UnsetAttribute:
    def step(self, x: np.ndarray):
        if not hasattr(self, "level"):
            self.level = x.copy()
        self.level += 0.1 * (x - self.level)
        return self.level.copy()


class DelayLine:
    def __init__(self):
        self.line = [np.zeros(4, np.float32)] * 5

    def step(self, x: np.ndarray):
        self.line.append(x)
        return self.line.pop(0)


class MovingAverage:
    def __init__(self):
        self.window = collections.deque(maxlen=6)

    def step(self, x):
        self.window.append(x[0].item())
        return x * sum(self.window) / len(self.window) + max(self.window)


class FillsItsHistory:
    def __init__(self):
        self.frames = collections.deque(maxlen=3)

    def step(self, x):
        self.frames.append(x)
        while len(self.frames) < self.frames.maxlen:
            self.frames.append(x)
        return torch.cat(list(self.frames))


class TrimmedList:
    def __init__(self):
        self.frames = []

    def step(self, x: np.ndarray):
        self.frames = [*self.frames, x[:2]][-4:]
        return np.mean(self.frames, axis=0)


class HistoryOfSlices:
    def __init__(self):
        self.frames = collections.deque([np.zeros((1, 4), np.float32) for _ in range(8)], maxlen=8)

    def step(self, x: np.ndarray):
        self.frames.append(x[None] * 2)
        stacked = np.zeros((1, 32), np.float32)
        for index in range(8):
            stacked[0, 4 * index : 4 * index + 4] = self.frames[index][0, :]
        return stacked


class QueueOfEvents:
    def __init__(self):
        self.waiting = collections.deque(maxlen=3)

    def step(self, x):
        if x[0] > 0:
            self.waiting.appendleft(x * 2)
        if x[1] > 1:
            self.waiting.clear()
        return self.waiting.pop() if self.waiting and x[2] > 0 else x


class FillsItsQueueAtFirst:
    def __init__(self):
        self.frames = collections.deque(maxlen=3)

    def step(self, x):
        self.frames.append(x * 2)
        while len(self.frames) != self.frames.maxlen:
            self.frames.append(x * 2)
        return self.frames[0] - self.frames[2]


class Rotates:
    def __init__(self):
        self.legs = collections.deque([1.0, 0.0, 0.5])

    def step(self, x):
        self.legs.rotate(1 if x[0] > 0 else -1)
        return x * self.legs[0]


class RingBuffer:
    def __init__(self):
        self.buffer, self.head, self.count = np.zeros((5, 4)), 0, 0

    def step(self, x: np.ndarray):
        self.buffer[self.head] = x
        self.head, self.count = (self.head + 1) % 5, min(self.count + 1, 5)
        return self.buffer[: self.count].mean(0) + np.roll(self.buffer, -self.head, axis=0)[0]


class RingOfTensors:
    def __init__(self):
        self.slots, self.ticks = [torch.zeros(4) for _ in range(3)], 0

    def step(self, x):
        self.slots[self.ticks % 3] = x
        self.ticks += 1
        return self.slots[self.ticks % 3]


class ActionChunks(nn.Module):
    def __init__(self):
        super().__init__()
        self.net, self.chunk, self.index = nn.Linear(4, 40), None, 0

    def step(self, x):
        if self.chunk is None or self.index == 10:
            self.chunk, self.index = self.net(x).reshape(10, 4), 0
        self.index += 1
        return self.chunk[self.index - 1]


class TemporalEnsemble:
    def __init__(self):
        self.net, self.actions, self.counts = nn.Linear(4, 20), None, None

    def step(self, x):
        chunk = self.net(x).reshape(5, 4)
        if self.actions is None:
            self.actions, self.counts = chunk.clone(), torch.ones(5, 1, dtype=torch.long)
        else:
            self.actions *= self.counts
            self.actions += chunk[:-1]
            self.actions /= self.counts + 1
            self.counts = torch.cat([torch.clamp(self.counts + 1, max=5), torch.ones(1, 1, dtype=torch.long)])
            self.actions = torch.cat([self.actions, chunk[-1:]])
        action, self.actions, self.counts = self.actions[0], self.actions[1:], self.counts[1:]
        return action


class CircularBuffer:
    def __init__(self):
        self.pushes, self.pointer, self.buffer = torch.zeros(1, dtype=torch.long), -1, None

    def step(self, x):
        data = x[None]
        if self.buffer is None:
            self.buffer = torch.empty(3, 1, 4)
        self.pointer = (self.pointer + 1) % 3
        self.buffer[self.pointer] = data
        first = self.pushes == 0
        if torch.any(first):
            self.buffer[:, first] = data[first]
        self.pushes += 1
        return torch.roll(self.buffer.clone(), shifts=2 - self.pointer, dims=0).flatten()


@dataclass
class Terms:
    error: np.ndarray = field(default_factory=lambda: np.zeros(4))
    is_saturated: bool = False


class NestedPid:
    __slots__ = ("loops",)

    def __init__(self):
        self.loops = {"outer": SimpleNamespace(terms=Terms(), last=(0.0, 0.0))}

    def step(self, x: np.ndarray):
        loop = self.loops["outer"]
        if not loop.terms.is_saturated:
            loop.terms.error += 0.1 * x
        out = loop.terms.error + x[0] - loop.last[1]
        loop.terms.is_saturated, loop.last = np.abs(out).max() > 2, (x[0], loop.last[0])
        return out


class Schedule:
    def __init__(self):
        self.ticks = 0
        self.events = {10: 2.0, 40: 0.5, 90: -1.0}
        self.gain = 1.0

    def step(self, x):
        self.ticks += 1
        if self.ticks in self.events:
            self.gain = self.events[self.ticks]
        return x * self.gain


class OnlyKeepsRecords:
    def __init__(self):
        self.log, self.times, self.worst, self.counts = [], {}, 0.0, collections.Counter()

    def step(self, x):
        began = time.perf_counter()
        self.log.append({"x": x.numpy().copy(), "number": len(self.log)})
        self.worst = max(self.worst, x.abs().max().item())
        self.counts["high" if x[0] > 0 else "low"] += 1
        self.times[len(self.log)] = time.perf_counter() - began
        if len(self.log) % 100 == 0:
            print(f"{self.worst:.2f}", np.mean(list(self.times.values())), self.counts)
        return x * 2


class ReadsTheEndOfALog:
    def __init__(self):
        self.actions = []

    def step(self, x):
        action = x if len(self.actions) < 2 else 0.5 * x + self.actions[-1] - 0.5 * self.actions[-2]
        self.actions.append(action)
        return action


class Caches:
    @functools.cached_property
    def mask(self):
        return torch.tensor([1.0, 0, 1, 0])

    def step(self, x):
        return x * self.mask * scale_of(3) if x[0] > 0 else x


@functools.cache
def scale_of(size):
    return torch.arange(4.0) / size


class SwapsBuffers:
    def __init__(self):
        self.front, self.back = torch.zeros(4), torch.ones(4)

    def step(self, x):
        self.back.copy_(self.front * 0.5 + x)
        if x[0] > 0:
            self.front, self.back = self.back, self.front
        return self.front - self.back


class ResetsARecurrentNetwork:
    def __init__(self):
        self.lstm, self.hidden = nn.LSTM(4, 4), None

    def step(self, x):
        if x[0] > 1:
            self.hidden = None
        y, self.hidden = self.lstm(x[None], self.hidden)
        return y[0]


class FlagsInASet:
    def __init__(self):
        self.faults = set()

    def step(self, x):
        for name, value in zip(("hip", "knee"), x, strict=False):
            self.faults.add(name) if value > 1 else self.faults.discard(name) if value < 0 else None
        return x * ("hip" in self.faults) + len(self.faults)


class WindowOfAMotion:
    def __init__(self):
        self.motion, self.frame = np.sin(np.arange(8000, dtype=np.float32)).reshape(2000, 4), 1900

    def step(self, x: np.ndarray):
        ahead = self.motion[self.frame : self.frame + 5] - x
        self.frame = min(self.frame + 1, len(self.motion) - 5)
        return ahead.ravel()


class WindowPastTheEnd:
    def __init__(self):
        self.motion, self.frame = torch.arange(4000.0).sin().reshape(4, 1000), 900

    def step(self, x):
        self.frame += 1
        if self.frame == 1000:
            self.frame = 0
        return x + self.motion[..., self.frame : self.frame + 3].mean(1)


class FlatRing:
    def __init__(self):
        self.ring, self.slot = torch.zeros(12), 0

    def step(self, x):
        oldest = self.ring[4 * self.slot : 4 * (self.slot + 1)]
        kept = oldest.clone()
        self.ring[4 * self.slot : 4 * (self.slot + 1)] = x
        self.slot = (self.slot + 1) % 3
        return torch.cat([self.ring[4 * self.slot :], self.ring[: 4 * self.slot], kept - oldest])


class TalksToHardware:
    def __init__(self):
        self.lock, self.port, self.packet = threading.Lock(), io.StringIO(), bytearray(2)

    def step(self, x):
        with self.lock:
            if self.port is not None and x[0] > 0:
                self.packet[0] = 1
                self.port.write("moving")
                return x * 2
        return x


class RunsTorchScript:
    class Double(nn.Module):
        def forward(self, x):
            return x * 2

    def __init__(self):
        self.net, self.ticks = torch.jit.script(self.Double()), 0

    def step(self, x):
        self.ticks += 1
        return self.net(x) if self.ticks % 2 else x


class KeepsARotation:
    def __init__(self):
        self.heading = Rotation.identity()

    def step(self, x: np.ndarray):
        if x[0] > 0:
            self.heading = self.heading * Rotation.from_rotvec(0.1 * x[1:])
        return self.heading.apply(x[:3])


class LongDelay:
    def __init__(self):
        self.line = []

    def step(self, x):
        self.line.append(x)
        return self.line.pop(0) if len(self.line) > 30 else x * 0


class InMethodsOfItsClass:
    def __init__(self):
        def every_seventh(function):
            calls, last = 0, None

            def wrapper(*args):
                nonlocal calls, last
                last, calls = function(*args) if calls % 7 == 0 else last, calls + 1
                return last

            return wrapper

        class Parts:
            @every_seventh
            def held(self, x):
                return x * 2

            def gain(self, calls=[0]):  # noqa: B006
                calls[0] += 1
                return 2 if calls[0] > 100 else 1

        self.parts = Parts()

    def step(self, x):
        return x * self.parts.gain() + self.parts.held(x)


class BehindAModuleAndAWeakReference:
    def __init__(self):
        class World:
            ticks = 0

        World.only = World()
        self.world, self.settings = weakref.proxy(World.only), sys.modules[__name__]
        self.settings.WARMTH, self.keep = 0, lambda: World.__name__

    def step(self, x):
        self.world.ticks += 1
        return x * (self.world.ticks > 90) + (self.warmth() > 100)

    def warmth(self):
        from tests.python import stateful

        stateful.WARMTH += 1
        return self.settings.WARMTH


class KnowsItsGoalByIdentity:
    def __init__(self):
        self.goal = self.stand = torch.ones(4)
        self.sit = torch.zeros(4)

    def step(self, x):
        if x[0].abs() > 1:
            self.goal = self.sit if x[0] > 0 else self.stand
        return x + self.goal + 5 * (self.goal is self.sit)


class MedianAndVotes:
    def __init__(self):
        self.window = collections.deque([0.0] * 7, maxlen=7)
        self.votes = collections.deque([False] * 12, maxlen=12)

    def step(self, x):
        self.window.append(float(x[0]))
        self.votes.append(x[1].item() > 0)
        above = sum(1 for each in self.window if each > 0.5)
        return x * statistics.median(self.window) + statistics.mean(self.window) + self.votes.count(True) + above


class ReadsACompiledField:
    def __init__(self):
        self.period, self.ticks = datetime.timedelta(seconds=2), 0

    def step(self, x):
        self.ticks += 1
        return x * self.ticks / self.period.seconds


class ChoosesWhatTheNextTickWrites:
    def __init__(self):
        self.left, self.right, self.chosen = torch.zeros(4), torch.ones(4), torch.zeros(4)

    def step(self, x):
        self.chosen += x
        y = self.left - self.right
        self.chosen = self.left if x[0] > 0 else self.right
        return y


class PurePursuit:
    def __init__(self):
        self.path, self.target = np.linspace([-2, -2], [2, 2], 30), 0

    def step(self, x: np.ndarray):
        while self.target < len(self.path) - 1 and np.linalg.norm(self.path[self.target] - x[:2]) < 1.5:
            self.target += 1
        if x[3] > 1.5:
            self.target = 0
        return self.path[self.target] - x[:2]


class Sequence:
    def __init__(self, *children):
        self.children, self.current = children, 0

    def __call__(self, x):
        while self.current < len(self.children):
            if (status := self.children[self.current](x)) == "running":
                return status
            if status == "failure":
                self.current = 0
                return status
            self.current += 1
        self.current = 0
        return "success"


class BehaviourTree:
    def __init__(self):
        def waits(n):
            return lambda x: "success" if x[n] > 0 else "failure" if x[n] < -1.5 else "running"

        self.root = Sequence(waits(0), Sequence(waits(1), waits(2)))

    def step(self, x):
        return x * len(self.root(x)) + self.root.current


class TrimsByAge:
    def __init__(self):
        self.now, self.events = 0, collections.deque(maxlen=5)

    def step(self, x):
        self.now += 1
        if x[0] > 0:
            self.events.append(self.now)
        while self.events and self.now - self.events[0] > 5:
            self.events.popleft()
        return x * len(self.events)


class LongAverage:
    def __init__(self):
        self.recent = collections.deque(maxlen=30)

    def step(self, x: np.ndarray):
        self.recent.append(float(x[0]))
        return x - sum(self.recent) / len(self.recent)


class SetsARotationAtFirst:
    start = None

    def step(self, x: np.ndarray):
        now = Rotation.from_euler("xyz", x[:3] / 2)
        if self.start is None:
            self.start = now
        return (self.start.inv() * now).as_rotvec()


class ReplacesNestedContainers:
    def __init__(self):
        self.ticks, self.memory = 0, {"hidden": torch.zeros(4), "gains": [1.0, 0.5]}

    def step(self, x):
        self.ticks += 1
        hidden, gains = self.memory["hidden"], self.memory["gains"]
        if self.ticks % 5:
            self.memory = {"hidden": hidden / 2 + x, "gains": [gains[1], float(x[0])]}
        else:
            self.memory["hidden"], gains[0] = x * 1, 2.0
        return hidden * gains[0]


class PicksAPreset:
    def __init__(self):
        self.presets = {"slow": {"gain": 1.0, "bias": 0.5}, "fast": {"gain": 3.0, "bias": -1.0}}
        self.settings = {"gain": 2.0, "bias": 0.0}

    def step(self, x):
        y = x * self.settings["gain"] + self.settings["bias"] + (self.settings is self.presets["slow"])
        if abs(x[0]) > 0.5:
            self.settings = self.presets["fast" if x[0] > 0 else "slow"]
        return y + self.presets["fast"]["gain"]


class KeepsADictOrItsCopy:
    def __init__(self):
        self.now, self.kept = {"level": 0.0}, None

    def step(self, x):
        if abs(x[0]) > 0.5:
            self.kept = self.now if x[0] > 0 else dict(self.now)
        self.now["level"] = float(x[1])
        return x * (self.kept["level"] if self.kept else 0.0)


class KeepsItsOwnContainers:
    class Gains(dict):
        def __getitem__(self, name):
            return 10 * super().__getitem__(name)

        def get(self, name):
            return super().get(name, 0.5)

    class Window(list):
        def append(self, item):
            super().append(item)
            del self[:-3]

    def __init__(self):
        self.gains, self.window = self.Gains({"kp": 2.0, 1: 3.0}), self.Window()

    def step(self, x):
        self.window.append(x[0].item())
        return x * self.gains.get("kp") * self.gains.get(int(x[1] > 0)) + self.gains["kp"] * sum(self.window)
