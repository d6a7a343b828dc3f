"""Controllers that no graph can follow. Each names the words of its refusal, and a comment marks the line."""

import collections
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
