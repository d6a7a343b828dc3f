import gymnasium
import numpy as np
from gymnasium import spaces

OBSERVATIONS = spaces.Box(-np.inf, np.inf, (7,))


class Random(gymnasium.Env):
    """Its observations are off centre, so that a normaliser matters."""

    def __init__(self, actions, observations=OBSERVATIONS):
        self.observation_space, self.action_space = observations, actions

    def reset(self, seed=None, options=None):
        self.observation_space.seed(np.random.randint(2**30))
        obs = self.observation_space.sample()
        return (2 + 3 * obs if self.observation_space is OBSERVATIONS else obs), {}

    def step(self, action):
        return self.reset()[0], np.random.randn(), False, False, {}
