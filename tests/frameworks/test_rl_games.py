import copy
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml
from gymnasium import spaces
from rl_games.common import env_configurations, vecenv
from rl_games.torch_runner import Runner

from tests.adapters.drafts import assert_matches, built, drafted


class Environment(vecenv.IVecEnv):
    def __init__(self, actions):
        self.observation_space, self.action_space = spaces.Box(-np.inf, np.inf, (7,)), actions

    def get_env_info(self):
        return {"observation_space": self.observation_space, "action_space": self.action_space}

    def reset(self):
        return 2 + 3 * torch.randn(4, 7)

    def step(self, actions):
        return self.reset(), torch.randn(4), torch.rand(4) < 0.3, {}


def ppo(space, separate=False, **network):
    default = {"name": "default"}
    sigma = {"sigma_activation": "None", "sigma_init": {"name": "const_initializer", "val": 0}, "fixed_sigma": True}
    head = {"mu_activation": "None", "mu_init": default, **sigma} if space == "continuous" else None
    mlp = {"units": [16, 8], "activation": "elu", "initializer": default}
    models = {"continuous": "continuous_a2c_logstd", "discrete": "discrete_a2c", "multi_discrete": "multi_discrete_a2c"}
    config = yaml.safe_load("""{
        normalize_value: true, normalize_advantage: true, tau: 0.95, learning_rate: 0.01, grad_norm: 1, entropy_coef: 0,
        e_clip: 0.2, horizon_length: 8, minibatch_size: 16, mini_epochs: 1, critic_coef: 1, clip_value: true,
        lr_schedule: null, bounds_loss_coef: 0, mixed_precision: false, torch_compile: false}""")
    return {
        "algo": {"name": "a2c_continuous" if head else "a2c_discrete"},
        "model": {"name": models[space]},
        "network": {"name": "actor_critic", "separate": separate, "space": {space: head}, "mlp": mlp, **network},
        "config": config,
    }


def sac():
    config = yaml.safe_load("""{
        num_warmup_steps: 1, critic_tau: 0.1, batch_size: 8, init_alpha: 1, learnable_temperature: true, actor_lr: 0.01,
        critic_lr: 0.01, alpha_lr: 0.01, replay_buffer_size: 99, num_steps_per_episode: 4, mixed_precision: false}""")
    mlp = {"units": [16, 8], "activation": "relu", "initializer": {"name": "default"}}
    network = {"name": "soft_actor_critic", "separate": True, "space": {"continuous": None}, "mlp": mlp}
    network["log_std_bounds"] = [-5, 2]
    return {"algo": {"name": "sac"}, "model": {"name": "soft_actor_critic"}, "network": network, "config": config}


def train(params, actions, limit=np.inf):
    """The checkpoint, and the library's own inference."""
    environment = Environment(actions)
    vecenv.register("TEST", lambda *_, **__: environment)
    env_configurations.register("test", {"vecenv_type": "TEST", "env_creator": lambda **_: environment})
    params["config"] |= {"name": "walk", "full_experiment_name": "walk", "env_name": "test", "num_actors": 4}
    params["config"] |= {"device": "cpu", "device_name": "cpu", "normalize_input": True, "gamma": 0.9, "max_epochs": 3}
    params["config"] |= {"reward_shaper": {}, "player": {"use_vecenv": True}}
    (runner := Runner()).load({"params": copy.deepcopy(params) | {"seed": 1}})
    runner.run({"train": True})
    Path("runs/walk/params").mkdir()
    Path("runs/walk/params/agent.yaml").write_text(yaml.dump({"params": params}), encoding="utf-8")
    checkpoint, player = str(min(Path("runs/walk/nn").glob("*.pth"))), runner.create_player()
    player.restore(checkpoint)
    player.has_batch_dimension = True
    player.reset()
    return checkpoint, torch.no_grad()(lambda obs: player.get_action(torch.tensor(obs).clamp(-limit, limit), True))


@pytest.mark.parametrize(
    "network",
    [
        {},
        {
            "rnn": {
                "name": "lstm",
                "units": 6,
                "layers": 1,
                "before_mlp": True,
                "concat_input": True,
                "layer_norm": True,
            }
        },
        {"rnn": {"name": "lstm", "units": 6, "layers": 2}, "separate": True},
        {"rnn": {"name": "gru", "units": 6, "layers": 1}},
    ],
)
def test_a_run_as_isaac_lab_configures_it(project, network):
    params = ppo("continuous", **network) | {"env": {"clip_observations": 4.0, "clip_actions": 2.0}}
    checkpoint, infer = train(params, spaces.Box(-2, 2, (3,)), limit=4)
    assert_matches(built(drafted(project, checkpoint)), infer)


def test_a_checkpoint_alone_asks_for_what_it_lacks(project):
    checkpoint, infer = train(ppo("continuous"), spaces.Box(-1, 1, (3,)))
    Path("runs/walk/params/agent.yaml").unlink()
    todo = ["clip_observations", "mu_activation", "activation", "clip_actions", "action_bounds"]
    assert_matches(built(drafted(project, checkpoint, todo=todo)), infer)


@pytest.mark.parametrize(
    ("space", "actions"),
    [("discrete", spaces.Discrete(4)), ("multi_discrete", spaces.Tuple([spaces.Discrete(4), spaces.Discrete(3)]))],
)
def test_discrete_actions(project, space, actions):
    checkpoint, infer = train(ppo(space), actions)
    assert_matches(built(drafted(project, checkpoint)), infer)


def test_sac(project):
    checkpoint, infer = train(sac(), spaces.Box(-1, 1, (3,)))
    assert_matches(built(drafted(project, checkpoint, todo=["action_bounds"])), infer)
