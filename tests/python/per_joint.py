"""Controllers in which each joint or leg has a state of its own, so that the combinations are too many to list."""

import enum
from dataclasses import dataclass

import numpy as np
import torch


class Phase(enum.Enum):
    STANCE = enum.auto()
    LIFT = enum.auto()
    SWING = enum.auto()


@dataclass
class Leg:
    phase: Phase = Phase.STANCE
    timer: float = 0.0

    def advance(self, load):
        self.timer += 0.1
        if self.phase is Phase.STANCE and load < -0.3:
            self.phase, self.timer = Phase.LIFT, 0.0
        elif self.phase == Phase.LIFT and self.timer > 0.25:
            self.phase = Phase.SWING
        elif self.phase is Phase.SWING and load > 0.3:
            self.phase, self.timer = Phase.STANCE, 0.0
        return {Phase.STANCE: 0.0, Phase.LIFT: self.timer, Phase.SWING: 0.3}[self.phase] + self.phase.value


class EnumForEachLeg:
    def __init__(self):
        self.legs = [Leg() for _ in range(4)]

    def step(self, x: np.ndarray):
        heights = np.array([leg.advance(load) for leg, load in zip(self.legs, x, strict=True)])
        return heights * (0.5 if all(leg.phase is Phase.STANCE for leg in self.legs) else 1.0)


class TextForEachJoint:
    def __init__(self):
        self.status = ["ok"] * 12

    def step(self, x):
        out = torch.zeros(12)
        for joint in range(12):
            heat = x[joint % 4] + joint / 12
            match self.status[joint]:
                case "ok" if heat > 1:
                    self.status[joint] = "warm"
                case "warm":
                    self.status[joint] = "hot" if heat > 1.5 else "ok" if heat < 0.5 else "warm"
                case "hot" if heat < 0:
                    self.status[joint] = "ok"
            out[joint] = heat * len(self.status[joint])
        return out * (0.1 if "hot" in self.status else 1.0) + self.status.count("ok")


class TimerOrNoneForEachJoint:
    def __init__(self):
        self.now, self.since = 0.0, dict.fromkeys(range(8))

    def step(self, x: np.ndarray):
        self.now += 0.02
        scale = np.ones(8)
        for joint, since in self.since.items():
            if abs(x[joint % 4]) < 0.5 + joint / 10:
                self.since[joint] = None
            elif since is None:
                self.since[joint] = self.now
            elif self.now - since > 0.05:
                scale[joint] = 1 / (1 + self.now - since)
        return scale


class AnchorOrNoneForEachFoot:
    def __init__(self):
        self.anchors = [None] * 6

    def step(self, x):
        slips = []
        for foot in range(6):
            if x[foot % 4] + foot / 6 < 0:
                self.anchors[foot] = None
            elif self.anchors[foot] is None:
                self.anchors[foot] = x[:2].clone()
            slips.append(torch.zeros(2) if self.anchors[foot] is None else x[:2] - self.anchors[foot])
        return torch.cat(slips)


class TextsOfOneTick:
    def step(self, x):
        sides = ["high" if x[i % 4] > i / 8 else "low" if x[i % 4] < -i / 8 else None for i in range(8)]
        return torch.tensor([{"high": 1.0, "low": -1.0}.get(side, 0.0) for side in sides]) + x[0]


class AllOfThemCompared:
    def __init__(self):
        self.phases, self.before = [Phase.STANCE] * 5, [Phase.STANCE] * 5

    def step(self, x):
        self.before = list(self.phases)
        for leg in range(5):
            self.phases[leg] = Phase.SWING if x[leg % 4] > leg / 5 else Phase.STANCE
        return x * (2 if self.phases == self.before else 1) + sum(each != Phase.STANCE for each in self.phases)


class HandsThemToCompiledCode:
    def __init__(self):
        self.anchors, self.sides = [None] * 5, dict.fromkeys("abcde", "")

    def step(self, x):
        for foot, name in enumerate(self.sides):
            self.anchors[foot] = x[:2] * foot if x[foot % 4] > foot / 8 - 1 else None
            self.sides[name] = "left" if x[foot % 4] > 0 else "r"
        if all(map(torch.is_tensor, self.anchors)):
            return torch.stack(self.anchors).sum(0)
        return x[2:] * len("".join(self.sides.values()))


class CallsNumpyAmongManyTexts:
    def __init__(self):
        self.sides = ["low"] * 5

    def step(self, x: np.ndarray):
        lows = self.sides.count("low")
        for joint in range(5):
            self.sides[joint] = "low" if x[joint % 4] < joint / 4 else "high"
        return np.cumsum(x) * lows + x.max()
