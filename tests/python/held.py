"""Controllers that hold an action, a frame or a reason, and whose numbers are of mixed types."""

import io
import time

import numpy as np
import torch


class HoldsAnActionThatStartsAsNone:
    ticks, action = 0, None

    def step(self, x):
        if self.ticks % 4 == 0:
            self.action = x * 2
        self.ticks += 1
        return self.action


class HoldsAnActionThatStartsAsZero:
    now, last, action = 0.0, -1e9, 0

    def step(self, x: np.ndarray):
        if self.now - self.last >= 0.02:
            self.action, self.last = x * 2, self.now
        self.now += 0.005
        return self.action


class PadsTheEndOfAClip:
    def __init__(self):
        self.clip, self.frame = torch.randn(100, 4), 0

    def step(self, x):
        ahead = self.clip[self.frame : self.frame + 3]
        self.frame = (self.frame + 1) % len(self.clip)
        return torch.cat([ahead, ahead[-1:].repeat(3 - len(ahead), 1)]) - x


class PlaysAListOfFrames:
    def __init__(self):
        self.frames, self.frame = [np.sin(np.arange(4) + 0.01 * each) for each in range(600)], 0

    def step(self, x: np.ndarray):
        self.frame = (self.frame + 7) % len(self.frames)
        return self.frames[self.frame] - x


class LatchesAReason:
    fault = None

    def step(self, x):
        if x[0] > 1.8:
            self.fault = f"tilted by {x[0]:.2f}"
        return x * 0 if self.fault else x


class WarnsOnceForEachJoint:
    def __init__(self):
        self.warned, self.errors, self.link = set(), [None] * 12, io.BytesIO()

    def step(self, x: np.ndarray):
        for joint in range(12):
            if abs(x[joint % 4]) > 1 + 0.05 * joint and joint not in self.warned:
                self.warned.add(joint)
            try:
                self.link.write(b".")
            except OSError as error:
                self.errors[joint] = error
        return x * 2


class TimesInFloat32:
    ticks, period = 0, np.float32(0.02)

    def step(self, x):
        self.ticks += 1
        return x if self.ticks * self.period >= 0.6 else -x


class SaturatesAtAFloat32:
    level, limit = 0.0, np.float32(0.7)

    def step(self, x: np.ndarray):
        y = x * (0.5 if self.level >= 0.7 else 1.0)
        self.level = min(self.level + 0.03, self.limit)
        return y


class AddsToAViewOrANumber:
    def __init__(self):
        self.offsets, self.ticks = torch.zeros(4), 0

    def step(self, x):
        self.ticks += 1
        self.chosen = self.offsets[0] if self.ticks > 30 else 0.0
        self.chosen += 1
        return x + self.offsets


class ReturnsFromAFinally:
    def step(self, x):
        try:
            if x[0] > 1:
                x = x * 2
                raise ValueError
        finally:
            return x  # noqa: B012


class _Record(dict):
    def __setattr__(self, name, value):
        super().__setitem__(name, value)


class StampsARecord:
    def __init__(self):
        self.record = _Record(last=(0.0, 0.0))

    def step(self, x):
        if x[0] > 1.5:
            self.record.last = (time.time(), x[1].item())
        return x + self.record["last"][1]


class CatchesALostKey:
    def __init__(self):
        self.gains, self.ticks = dict.fromkeys("abc", 1.0), 0

    def step(self, x):
        self.ticks += 1
        if self.ticks == 40:
            del self.gains["c"]
        for name in "abc":
            try:
                self.total = self.gains.get(name) + 1
            except TypeError:
                return x * 0
        return x
