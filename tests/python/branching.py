"""Controllers that decide by their inputs."""

import bisect
import enum
import functools
import json
import logging
import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import nn


class ShortCircuits:
    def step(self, x):
        if (x[0] > 0 and not x[1] > 0) or -1 < x[2] < -0.5:
            return x * 2
        return x if x[3] > 0 else -x


class BooleansAsValues:
    def step(self, x: np.ndarray):
        first, second = float(x[0]), float(x[1])
        chosen = (first > 0 and second) or 0.25
        return x * chosen + (not first > 1) + int(second > 0)


class Match:
    def step(self, x):
        match int(x[0]), bool(x[1] > 0):
            case (0, True):
                return x + 1
            case (1 | -1, _) if x[2] > 0:
                return x + 2
            case (number, False):
                return x * number
        return x


class BreakAndContinue:
    def step(self, x: np.ndarray):
        total = 0.0
        for index, value in enumerate(x):
            if value < -1:
                continue
            if value > 1:
                break
            total += index * value
        else:
            total += 10
        return np.array([total])


class SearchLoop:
    def step(self, x):
        for index in range(4):
            if x[index] > 0.5:
                return x * index
        return x - 1


class BoundedWhile:
    def step(self, x):
        tries = 0
        while x.norm() > 0.3 and tries < 5:
            x, tries = x / 2, tries + 1
        return x + tries


class Builtins:
    def step(self, x: np.ndarray):
        a, b, c, d = x.tolist()
        picks = [min(a, b, 0.5), max([c, d]), abs(a), round(3 * b), int(3 * c), round(d, 1), sum([a, b])]
        return np.array([*picks, any(v > 1 for v in (a, b)), all([c > 0, d > 0]), divmod(a, 0.3)[1], pow(2, a)])


class Math:
    def step(self, x):
        a, b = x[0].item(), x[1].item()
        root = math.sqrt(a) if a > 0 else math.copysign(1, b)
        return torch.tensor(
            [root, math.atan2(a, b), math.floor(3 * a), math.exp(b), math.degrees(a), math.fmod(a, 0.7)]
        )


class SortsAndPicks:
    def step(self, x: np.ndarray):
        ordered = sorted(x[:3].tolist())
        best = max(range(4), key=lambda index: x[index])
        return np.array([ordered[1], best, bisect.bisect([-1, 0, 1], float(x[3]))])


class IndexIntoLists:
    def __init__(self):
        self.gains, self.poses = [1.0, 2.5, 4.0, 8.0], [torch.full((4,), float(n)) for n in range(4)]
        self.experts = nn.ModuleList(nn.Linear(4, 4) for _ in range(4))
        self.names = {0: "slow", 1: "slow", 2: "fast", 3: "stop"}

    def step(self, x):
        best = x.argmax().item()
        speed = {"slow": 1, "fast": 3}.get(self.names[best], 0)
        return self.experts[best](x) * self.gains[best] + self.poses[best - 1] + speed


class TracedSlices:
    def step(self, x):
        start = int(x[:2].argmax())
        return x[start : start + 2] * x[: start + 1].sum()


class TracedNumpySlices:
    def step(self, x: np.ndarray):
        start = int(x[:2].argmax())
        return x[start : start + 2] * x[: start + 1].sum()


class WritesThroughAnAlias:
    def step(self, x):
        first, second = x.clone(), torch.ones(4)
        chosen = first if x[0] > 0 else second
        chosen += 5
        return first * second


class ChangesInsideACall:
    def step(self, x):
        found = {"gain": 1.0, "items": [x]}

        def boost():
            found["gain"] *= 3
            found["items"].append(x * 2)

        if x[0] > 0:
            boost()
        return torch.stack(found["items"]).sum(0) * found["gain"]


class ReshapesInPlace:
    def step(self, x):
        y = x * 2
        if x[0] > 0:
            y.unsqueeze_(0)
        return x + y.dim() + y.sum()


class OnlyOneSideMayIndex:
    def __init__(self):
        self.table = torch.arange(3.0)

    def step(self, x):
        index = int(4 * x[0])
        return x + (self.table[index] if 0 <= index < 3 else 7 // index)


class GuardedInverse:
    def step(self, x):
        matrix = torch.diag(x[:2].round())
        return torch.linalg.inv(matrix).flatten() if matrix.det().abs() > 0.5 else x


class CaughtRaise:
    def step(self, x):
        try:
            self.check(x)
            y = x * 2
        except ValueError:
            y = x * 0
        finally:
            x = x + 1
        return x + y

    def check(self, x):
        if x[0] > 0.5:
            raise ValueError("too far")


class Checks(nn.Module):
    def forward(self, x):
        assert x.abs().max() < 100, f"too large: {x.abs().max().item():.1f}"
        if torch.isnan(x).any():
            raise ValueError(x)
        return torch.distributions.Normal(x, x.exp()).mean + torch.distributions.Uniform(x, x + 1).mean

    def step(self, x):
        return self(x)


class MethodsNamedLikeLogs:
    def __init__(self):
        self.scale = 1.0

    def error(self):
        self.scale = 0.0

    def write(self, value):
        self.scale = value

    def step(self, x):
        if x[0] > 1:
            self.error()
        if x[1] > 1:
            self.write(2.0)
        return x * self.scale


class Logs:
    def step(self, x):
        if x[0] > 1:
            logging.getLogger("robot").debug("far: %.2f", x[0].item())
            print(f"far: {x[0]:.2f}", str(x), "%d" % x[1].item())  # noqa: UP031
            return x.clamp(max=1)
        return x


@dataclass
class Command:
    speed: float
    gait: str


class Records:
    def step(self, x):
        command = Command(float(x[0]), "trot") if x[1] > 0 else Command(0.0, "stand")
        return x * command.speed + len(command.gait)


class PropertiesAndOperators:
    class Reading:
        def __init__(self, value):
            self.value = value

        @property
        def sign(self):
            return 1 if self.value > 0 else -1

        def __mul__(self, other):
            return other if self.value > 1 else other * self.value

    def step(self, x):
        reading = self.Reading(x[0])
        return reading * x * reading.sign


class Comprehensions:
    def step(self, x: np.ndarray):
        limited = [value if abs(value) < 1 else 0.0 for value in np.tile(x, 3)]
        return np.array([*limited, len([value for value in x if value > 0]), sum(v for v in x if v < 0)])


class Generators:
    def parts(self, x):
        yield x
        if x[0] > 0:
            yield x * 2

    def step(self, x):
        return functools.reduce(torch.add, self.parts(x))


class Recursion:
    def step(self, x, depth=3):
        return x if depth == 0 or x.norm() < 0.5 else self.step(x / 2, depth - 1)


class InsideALibrary:
    def step(self, x: np.ndarray):
        return x * (2 if np.allclose(x[:2], 0, atol=1) else 1) + np.array_equal(x > 0, [True] * 4)


class ManyInOneStatement:
    def step(self, x):
        a, b, c, d = x.tolist()
        return torch.tensor(
            [
                *(a if a > 0 else 0, b if b > 0 else 0, c if c > 0 else 0, d if d > 0 else 0),
                *(a if a > b else b, b if b > c else c, c if c > d else d, d if d > a else a),
                *(1 if a > 1 else 2, 1 if b > 1 else 2, 1 if c > 1 else 2, 1 if d > 1 else 2),
            ]
        )


class Evaluates:
    def step(self, x):
        return eval("x * 2 if x[0] > 0 else x", {"x": x}) + eval("x + 1")


class ManyBranches:
    def step(self, x):
        for _ in range(12):
            for index in range(2):
                if x[index] > 0.5:
                    x = x.roll(1) - 0.3
        return x


class LooksUpByValue:
    Speed = enum.Enum("Speed", {"SLOW": 0, "FAST": 1, "FULL": 2})

    def step(self, x: np.ndarray):
        gain = {(True, True): 1, (True, False): 2, (False, True): 3, (False, False): 4}[x[0] > 0, x[1] > 0]
        angle = math.remainder(x[3] * 3, math.tau) + math.modf(x[2])[0]
        return x * gain + angle + (self.Speed(int(abs(x[2]))) is self.Speed.FAST)


class SelectsWhatTheTraceNeverSaw:
    def step(self, x: np.ndarray):
        over = np.abs(x) > 1.9
        if over.any():
            return x * x[np.where(over)[0][0]] - x[over].max()
        return x


class CatchesOnOneLine:
    def check(self, x):
        if x[0] > 0.5:
            raise ValueError("too far")

    def step(self, x):
        try: self.check(x)  # noqa: E701  # fmt: skip
        except ValueError: return -x  # noqa: E701  # fmt: skip
        return x


class RaisesWhatPythonItselfTakes:
    def __iter__(self):
        self.given = 0
        return self

    def __next__(self):
        if self.given == 4 or self.x[self.given] > 1:
            raise StopIteration
        self.given += 1
        return self.given

    @property
    def bonus(self):
        if self.x[3] > 0:
            raise AttributeError("bonus")
        return 10

    def step(self, x):
        self.x = x
        return x + sum(self) + getattr(self, "bonus", 0)


class AsksForTypes:
    def step(self, x):
        gain = x[1] if x[0] > 0 else 2.0
        count = 1 if x[2] > 0 else 2.5
        most = max(0, x[3].item())
        return x * (3 if isinstance(gain, torch.Tensor) else gain) + (type(count) is int) + 4 * isinstance(most, int)


class Nearest:
    points = tuple((math.sin(i / 3), math.cos(i / 5)) for i in range(40))

    def step(self, x: np.ndarray):
        best = min(range(40), key=lambda i: (self.points[i][0] - x[0]) ** 2 + (self.points[i][1] - x[1]) ** 2)
        order = sorted(range(4), key=lambda i: abs(x[i]), reverse=True)
        return np.array([best, *order, max(("near", "farther"), key=lambda name: x[len(name) % 4]) == "near"], float)


class IteratesUntilClose:
    def step(self, x: np.ndarray):
        q = np.array([0.3, 0.6])
        for _ in range(20):
            tip = np.array([np.cos(q[0]) + np.cos(q[0] + q[1]), np.sin(q[0]) + np.sin(q[0] + q[1])])
            error = x[:2] / 2 - tip
            if np.linalg.norm(error) < 0.3:
                break
            q = q + 0.1 * error
        return q


class JumpsThroughBlocks:
    def step(self, x):
        total, index = 0, 0
        while index < 4:
            index += 1
            try:
                if x[index - 1] > 1:
                    break
                if x[index - 1] < -0.5:
                    continue
                total += 10
            finally:
                total += 1
        else:
            return -x * total
        self.message = json.dumps({"x": x.tolist()})
        return x * total


class RoundsJustBelowItsBound:
    """In float32, 0.7 is a little less."""

    def step(self, x):
        level = int(float(x[0].clamp(0.7, 1)) * 10)
        tens = int((x[1].clamp(1.2, 2) * 10).round(decimals=-1))
        return (x if level >= 7 else -x) + (1 if tens >= 12 else 0)


class LogsAndLimitsEachJoint:
    """A log is unknown to the trace, which must not keep the paths from merging."""

    def __init__(self):
        self.log = []

    def step(self, x):
        self.log.append(x)
        safe = x.repeat(3)
        for joint in range(12):
            if safe[joint] > joint / 8:
                safe[joint] = 0.0
        return safe
