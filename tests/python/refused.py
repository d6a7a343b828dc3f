"""Controllers that no graph can follow. Each names the words of its refusal, and a comment marks the line."""

import collections
import concurrent.futures
import contextvars
import functools
import io
import itertools
import math
import queue
import struct
import time

import numpy as np
import torch


class ReadsAClock:
    words = "time.monotonic"

    def step(self, x):
        return x * (time.monotonic() > 0)  # here


class UnboundedLoop:
    words = "no provable bound"

    def step(self, x):
        angle = x[0].item()
        while angle > math.pi:  # here
            angle -= 2 * math.pi
        return x * angle


class StepsAnIterator:
    words = "phases`"

    def __init__(self):
        self.phases = itertools.cycle([1.0] * 80 + [2.0])

    def step(self, x):
        return x * next(self.phases)  # here


class StepsAGenerator:
    words = "gains`"

    def __init__(self):
        self.gains = (1.0 + (tick > 500) for tick in itertools.count())

    def step(self, x):
        return x * next(self.gains)  # here


class ReadsAQueue:
    words = "commands`"

    def __init__(self):
        self.commands = queue.Queue()

    def step(self, x):
        return x if self.commands.empty() else x * self.commands.get()  # here


class GrowsForEver:
    words = "seen`"

    def __init__(self):
        self.seen = []

    def step(self, x):
        self.seen.append(x)  # here
        return torch.stack(self.seen).mean(0)


class CatchesASingularSolve:
    words = "handler"

    def step(self, x: np.ndarray):
        try:
            return np.linalg.solve(x.reshape(2, 2), np.ones(2))  # here
        except np.linalg.LinAlgError:
            return np.zeros(2)


class CatchesAnIndex:
    words = "handler"

    def step(self, x):
        try:
            return x * [1, 2, 3][int(x[0])]  # here
        except IndexError:
            return x


class CatchesAnOverflow:
    words = "handler"

    def step(self, x: np.ndarray):
        try:
            with np.errstate(all="raise"):
                return np.exp(x)  # here
        except FloatingPointError:
            return x


class TwoShapes:
    words = "shape"

    def step(self, x):
        if x[0] > 5:
            return x[:2] * 2  # here
        return x


class DecidesByAText:
    words = "text"

    def step(self, x):
        return x * len(f"{x[0].item():.0f}")  # here


class KeysByValue:
    words = "visits`"

    def __init__(self):
        self.visits = collections.Counter()

    def step(self, x):
        self.visits[round(x[0].item() * 1000)] += 1  # here
        return x * len(self.visits)


class KeepsBytes:
    words = "raw`"

    def __init__(self):
        self.raw = bytearray(1)

    def step(self, x):
        self.raw[0] = min(self.raw[0] + 1, 200)  # here
        return x * (self.raw[0] > 100)


class SwapsMemory:
    words = "level`"

    def __init__(self):
        self.level = torch.zeros(4)

    def step(self, x):
        if x[0] > 1.9:
            self.level.data = x * 2  # here
        return x + self.level


class CountsInTorchScript:
    words = "ticks`"

    class Late(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.ticks = 0

        def forward(self, x):
            self.ticks += 1
            return x * 2 if self.ticks > 500 else x

    def __init__(self):
        self.net = torch.jit.script(self.Late())

    def step(self, x):
        return self.net(x)


class FillsAnArrayInCompiledCode:
    words = "may write into"

    def step(self, x: np.ndarray):
        offset = np.zeros(4, np.float32)
        if x[0] > 5:
            struct.pack_into("f", offset, 0, 3.0)  # here
        return x + offset


class KeepsTooLongAWindow:
    words = "grow past 256 items"

    def __init__(self):
        self.window = collections.deque(maxlen=500)

    def step(self, x):
        self.window.append(x[0].item())  # here
        return x * sum(self.window) / len(self.window)


class CatchesAnEmptyQueue:
    words = "Queue"

    def __init__(self):
        self.events = queue.Queue()

    def step(self, x):
        try:
            self.events.get_nowait()  # here
        except queue.Empty:
            return x * 2
        return x * 0


class TestsAClockTwiceOnOneLine:
    words = "time.monotonic"

    def step(self, x):
        age = time.monotonic()  # here
        return x * 0 if age < 0 and not age < -60 else x * 2


class SlicesAnIterator:
    words = "gains`"

    def __init__(self):
        self.gains = itertools.chain(itertools.repeat(0.5, 400), itertools.repeat(1.0))

    def step(self, x):
        return x * torch.tensor(list(itertools.islice(self.gains, 4)))  # here


class CallsTheNextOfACounter:
    words = "tick`"

    def __init__(self):
        self.tick = itertools.count().__next__

    def step(self, x):
        return x * (2.0 if self.tick() > 100 else 1.0)  # here


class RunsAScriptThatSetsItsGain:
    words = "script`"

    def __init__(self):
        self.gain, self.script = 1.0, self.run()

    def run(self):
        yield from range(100)
        self.gain = 2.0

    def step(self, x):
        next(self.script, None)  # here
        return x * self.gain


class CountsInAThread:
    words = "pool.submit`"

    def __init__(self):
        self.ticks, self.pool = 0, concurrent.futures.ThreadPoolExecutor(1)

    def advance(self):
        self.ticks += 1

    def step(self, x):
        self.pool.submit(self.advance).result()
        return x * (2.0 if self.ticks > 100 else 1.0)  # here


class LatchesInACache:
    words = "the cache of `origin`"

    def __init__(self):
        def origin():
            return self.last * 1  # here

        self.origin = functools.cache(origin)

    def step(self, x):
        self.last = x
        return x - self.origin()


class CountsInAContextVariable:
    words = "ticks` changes"

    def __init__(self):
        self.ticks = contextvars.ContextVar("ticks", default=0)

    def step(self, x):
        self.ticks.set(self.ticks.get() + 1)  # here
        return x * self.ticks.get()


class KnowsANumberByIdentity:
    words = "`is` asks which object"

    def __init__(self):
        self.deadline = self.never = 1e9

    def step(self, x):
        y = x * 2 if self.deadline is self.never else x * 3  # here
        if x[0] > 5:
            self.deadline = 5.0
        return y


class SeedsOnOneSide:
    words = "seeded in the same tick"

    def step(self, x):
        if x[0] > 5:
            return x + torch.randn(4, generator=torch.Generator().manual_seed(0))  # here
        return x


class KeysByAMappedText:
    words = "this text"

    def step(self, x):
        key = "".join(map(str, [int(x[0] > 5), int(x[1] > 5)]))  # here
        return x * {"00": 1.0, "10": 2.0}[key]


class CatchesAFactorisationOfItsState:
    words = "the handler at"

    def __init__(self):
        self.covariance = torch.eye(4)

    def step(self, x):
        try:
            root = torch.linalg.cholesky(self.covariance)  # here
        except torch.linalg.LinAlgError:
            root = torch.eye(4)
        self.covariance = self.covariance - 0.003 * torch.eye(4)
        return root @ x


class VisitsAnyCell:
    words = "whose keys change"

    def __init__(self):
        self.seen = set()

    def step(self, x):
        self.seen.add((int(x[0] * 10), int(x[1] * 10)))  # here
        return x * len(self.seen)


class GrowsOnRareInputs:
    words = "grow past 256 items"

    def __init__(self):
        self.peaks = []

    def step(self, x):
        if x[0] > 5:
            self.peaks.append(x[1].item())  # here
        return x + sum(self.peaks)


class _Listens:
    words = "`Queue`"

    def __init__(self):
        self.beats = queue.Queue()
        for beat in range(300):
            self.beats.put(beat)

    def beat(self):
        self.beats.get_nowait()  # here


class StopsAfterThreeTries(_Listens):
    def step(self, x):
        for _ in range(3):
            try:
                self.beat()
                return x * 2
            except queue.Empty:
                continue
        return x * 0


class StopsIfAHelperFails(_Listens):
    def step(self, x):
        try:
            self.beat()
        except Exception:
            return x * 0
        return x * 2


class LooksAtTheError(_Listens):
    def step(self, x):
        try:
            self.beat()
        except OSError as error:
            if error.errno != 11:
                raise error
            return x * 0
        return x * 2


class WritesToTheRowThatAClockPicks:
    words = "time.time"

    def __init__(self):
        self.gains = torch.ones(2, 4)

    def step(self, x):
        if x[0] > 5:
            self.gains[int(time.time()) % 2].zero_()  # here
        return x * self.gains.sum(0)


class ReceivesIntoItsState:
    words = "may write into"

    def __init__(self):
        self.link, self.command = io.BytesIO(bytes(16_000)), np.zeros(4, np.float32)

    def step(self, x: np.ndarray):
        self.link.readinto(self.command)  # here
        self.command *= 0.5
        return x + self.command if x[0] > 0 else x


class SearchesItsReason:
    words = "this text"
    reason = ""

    def step(self, x):
        y = x * 0 if "fallen" in self.reason else x
        if x[0] > 5:
            self.reason = f"hot by {x[0]:.2f}"  # here
        return y
