"""Controllers whose paths leave lists of different lengths, or that take slices at traced places."""

import bisect
import collections
import itertools
import statistics

import numpy as np
import torch
from torch import nn


class CountsJointsOutOfRange:
    def step(self, x):
        bad = [place for place, value in enumerate(torch.cat([x, x * 2, x * 3]).tolist()) if abs(value) > 2.9]
        return x * len(bad) + sum(bad)


class PrintsTheJointsThatItClamps:
    def step(self, x: np.ndarray):
        command, clamped = {f"joint {place}": x[place % 4] * (1 + place / 8) for place in range(16)}, []
        for name, value in command.items():
            if not -2 <= value <= 2:
                clamped.append(name)
                command[name] = min(max(value, -2), 2)
        if clamped:
            print("clamped", ", ".join(clamped))
        return np.array([*command.values()], np.float32)


class KeepsTheBestCandidate:
    def step(self, x):
        best, least, (goal, wall, *_) = None, float("inf"), x.tolist()
        for speed, turn in itertools.product((-1, 0, 1.1), (-0.2, 0, 0.3)):
            if abs(speed + turn - wall) < 0.7:
                continue
            if (cost := abs(speed - goal) + 0.1 * abs(turn)) < least:
                best, least = [speed, turn], cost
        return torch.tensor(best or [0.0, 0.0]).float()


class FindsTheLongestGap:
    def step(self, x):
        best, start = (0, 0), None
        for place, value in enumerate(torch.sin(torch.arange(24) * x[0] + x[1]).tolist()):
            if value <= 0:
                start = None
                continue
            if start is None:
                start = place
            if place - start > best[1] - best[0]:
                best = start, place
        return x * 0 + (best[0] + best[1]) // 2


class ClearsABubble:
    def step(self, x: np.ndarray):
        ranges = np.sin(np.arange(36) * x[0])
        nearest = ranges.argmin()
        ranges[max(0, nearest - 3) : min(35, nearest + 3)] = 0
        return ranges


class ReadsAPatchOfItsMap:
    def __init__(self):
        self.map = np.zeros((20, 20), np.float32)

    def step(self, x: np.ndarray):
        row, column = (x[:2] * 6 + 10).astype(int)
        if 1 <= row < 19 and 1 <= column < 19:
            self.map[row, column] += 1
            return self.map[row - 1 : row + 2, column - 1 : column + 2].flatten()
        return np.zeros(9, np.float32)


class EnsemblesInATable:
    def __init__(self):
        self.net, self.actions, self.tick = nn.Linear(4, 20), torch.zeros(100, 110, 2), 0

    def step(self, x):
        tick = self.tick
        self.actions[[tick], tick : tick + 10] = self.net(x).view(1, 10, 2)
        self.tick = (tick + 1) % 100
        return self.actions[:, tick].sum(0)


class InterpolatesBetweenKnots:
    def step(self, x):
        knots, time = [0, 0.5, 1.2, 2.0, 3.0], x[0].abs().item()
        place = bisect.bisect_right(knots, time) - 1
        before, after = knots[place : place + 2]
        return x * (time - before) / (after - before)


class TakesTheSpreadOfAWindow:
    def __init__(self):
        self.window = collections.deque(maxlen=3)

    def step(self, x):
        self.window.append(x[0].item())
        return x * statistics.pvariance(self.window) * statistics.mean(self.window) + (
            statistics.stdev(self.window) if len(self.window) > 1 else 0
        )


class FiltersWhatAnIteratorGives:
    def step(self, x):
        pairs, hot, flags = zip(range(6), x.tolist() * 2, strict=False), [], bytearray(1)
        for place, value in pairs:
            if value > place / 5:
                hot.append(place)
                flags[0] += 1
        return x * sum(hot) + flags[0]


class ChangesWhatItHasPicked:
    def step(self, x):
        commands = [{"speed": value * (1 + place / 4)} for place, value in enumerate(x.tolist() * 2)]
        fast = [command for command in commands[:6] if command["speed"] > 1]
        if fast:
            fast[0]["speed"] = 0.0
        return x * sum(command["speed"] for command in commands)
