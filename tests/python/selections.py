"""Controllers that go through what a mask selects. Their masks select nothing while they are traced."""

import numpy as np
import torch


class _Heats:
    def __init__(self):
        self.heat = torch.zeros(4)

    def step(self, x):
        self.heat += x * x
        return self.act(x.clone(), self.heat > 40)


class _HeatsInNumpy:
    def __init__(self):
        self.heat = np.zeros(4)

    def step(self, x: np.ndarray):
        self.heat += x * x
        return self.act(x.copy(), self.heat > 40)


class LoopsOverNonzero(_Heats):
    def act(self, x, hot):
        for joint in hot.nonzero()[:, 0]:
            x[joint] = 0
        return x


class ListsWhere(_Heats):
    def act(self, x, hot):
        x[torch.where(hot)[0].tolist()] = 0
        return x


class CountsThroughASelection(_Heats):
    def act(self, x, hot):
        x[hot] = x[hot] * 2
        joints = hot.nonzero().flatten()
        for number in range(len(joints)):
            x[joints[number]] += number
        return x


class LoopsOverWhereInNumpy(_HeatsInNumpy):
    def act(self, x, hot):
        x[hot] = x[hot] * 2
        for joint in np.where(hot)[0]:
            x[joint] = 1 if x[joint] > 0 else -1
        return x


class LoopsOverAGrid(_HeatsInNumpy):
    def act(self, x, hot):
        for row, column in np.argwhere(hot.reshape(2, 2)):
            x[row] += column + 1
        return x


class SumsASelection(_HeatsInNumpy):
    def act(self, x, hot):
        return x * max(x[hot], default=1.0) + sum(x[hot])


class LoopsOverNoRows(_HeatsInNumpy):
    obstacles = np.zeros((0, 4))

    def act(self, x, hot):
        for obstacle in self.obstacles:
            x += obstacle + 1
        return x if hot[0] else -x


class HandsASelectionToTorch(_HeatsInNumpy):
    def act(self, x, hot):
        y = torch.tensor(x) + torch.tensor(x[hot]).sum() + x[hot].max(initial=0)
        y[torch.from_numpy(np.where(hot)[0])] = 0
        return y


class AsksForTheFormOfASelection(_Heats):
    def act(self, x, hot):
        return x * hot.nonzero().squeeze().dim() + len(x[hot].split(2)) + x[hot].nbytes
