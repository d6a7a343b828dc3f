import numpy as np
import pytest
import torch
from gymnasium import spaces
from sb3_contrib import RecurrentPPO
from stable_baselines3 import DQN, PPO, SAC, TD3
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

from tests.adapters.drafts import assert_matches, built, drafted
from tests.frameworks.environments import OBSERVATIONS, Random

BOUNDED = spaces.Box(np.float32([-0.02, -2, 0]), np.float32([0.02, 2, 5]))
CAMERA = spaces.Dict({"front camera": spaces.Box(0, 255, (36, 36, 3), np.uint8), "joints": spaces.Box(-9, 9, (3,))})
ON_POLICY = {"n_steps": 8, "batch_size": 8, "n_epochs": 1}
OFF_POLICY = {"buffer_size": 99, "learning_starts": 8, "batch_size": 8}


def train(algorithm, policy, actions, observations=OBSERVATIONS, normalised=False, **settings):
    """The library's own inference."""
    environment = DummyVecEnv([lambda: Random(actions, observations)])
    environment = VecNormalize(environment, clip_obs=2) if normalised else environment
    algorithm(policy, environment, seed=1, **settings).learn(16).save("model")
    if normalised:
        environment.save("model_vecnormalize.pkl")
    model, state = algorithm.load("model"), None

    def infer(**ports):
        nonlocal state
        obs = ports["obs"] if "obs" in ports else {key: ports[key.replace(" ", "_")] for key in observations}
        action, state = model.predict(environment.normalize_obs(obs) if normalised else obs, state, deterministic=True)
        return action

    return infer


@pytest.mark.parametrize(
    ("algorithm", "policy", "actions", "settings"),
    [
        (PPO, "MlpPolicy", BOUNDED, ON_POLICY | {"normalised": True, "policy_kwargs": {"activation_fn": torch.nn.ELU}}),
        (PPO, "MlpPolicy", BOUNDED, ON_POLICY | {"use_sde": True, "policy_kwargs": {"squash_output": True}}),
        (PPO, "MlpPolicy", spaces.MultiDiscrete([3, 4]), ON_POLICY),
        (PPO, "MultiInputPolicy", BOUNDED, ON_POLICY | {"observations": CAMERA}),
        (RecurrentPPO, "MlpLstmPolicy", BOUNDED, ON_POLICY),
        (SAC, "MlpPolicy", BOUNDED, OFF_POLICY | {"normalised": True}),
        (TD3, "MlpPolicy", BOUNDED, OFF_POLICY),
        (DQN, "MlpPolicy", spaces.Discrete(4), OFF_POLICY),
    ],
    ids=["ppo", "sde", "discrete", "camera", "recurrent", "sac", "td3", "dqn"],
)
def test_a_saved_model(project, algorithm, policy, actions, settings):
    infer = train(algorithm, policy, actions, **settings)
    todo = ["vec_normalize"] * (algorithm in (TD3, DQN))
    assert_matches(built(drafted(project, "model.zip", todo=todo)), infer)


def test_a_normaliser_that_is_missing_is_asked_for(project):
    train(PPO, "MlpPolicy", BOUNDED, normalised=True, **ON_POLICY)
    (project.root / "model_vecnormalize.pkl").unlink()
    drafted(project, "model.zip", todo=["vec_normalize"])
    assert "VecNormalize" in project.build(status=1).stderr


def test_a_class_of_the_users_needs_trust(project):
    class Doubling(torch.nn.Module):
        def forward(self, x):
            return 2 * x

    infer = train(PPO, "MlpPolicy", BOUNDED, policy_kwargs={"activation_fn": Doubling}, **ON_POLICY)
    assert "--trust" in project.leapp("init", "model.zip").stderr
    assert_matches(built(drafted(project, "model.zip", "--trust")), infer)
