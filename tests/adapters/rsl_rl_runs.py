"""Trains with the installed rsl_rl for two iterations, and leaves the files that Isaac Lab would."""

import copy
from importlib.metadata import version
from types import SimpleNamespace

import torch
import yaml
from rsl_rl import runners
from tensordict import TensorDict

MAJOR = int(version("rsl-rl-lib").split(".")[0])


def observed(groups):
    return groups["policy"] if MAJOR == 2 else TensorDict(groups, batch_size=[len(groups["policy"])])


def environment(shapes):
    def observe():
        obs = observed({name: 2 + 3 * torch.randn(8, *shape) for name, shape in shapes.items()})
        return (obs, {"observations": {}}) if MAJOR == 2 else obs

    def step(actions):
        obs, extras = observe() if MAJOR == 2 else (observe(), {})
        return obs, actions.sum(-1), torch.zeros(8, dtype=torch.long), extras

    sizes = {"num_envs": 8, "num_actions": 3, "max_episode_length": 9, "episode_length_buf": torch.zeros(8)}
    return SimpleNamespace(get_observations=observe, step=step, device="cpu", cfg={}, **sizes)


def settings_for(shapes, activation, rnn, own):
    memory = {"rnn_type": rnn, "rnn_hidden_dim": 6, "rnn_num_layers": 2} if rnn else {}
    settings = {"num_steps_per_env": 4, "save_interval": 50, "algorithm": {"class_name": "PPO"}}
    if MAJOR < 4:
        policy = {"class_name": "ActorCritic" + "Recurrent" * bool(rnn), "actor_hidden_dims": (16, 8)}
        policy |= {"activation": activation, **memory} | ({"actor_obs_normalization": True} if MAJOR == 3 else {})
        groups = {"policy": ["policy"], "critic": ["policy"]}
        return settings | {"policy": policy, "obs_groups": groups, "empirical_normalization": MAJOR == 2 or None}
    noise = {"stochastic": True} if MAJOR == 4 else {"distribution_cfg": {"class_name": "GaussianDistribution"}}
    actor = {"class_name": "RNNModel" if rnn else "MLPModel", "hidden_dims": (16, 8), "activation": activation}
    settings["algorithm"]["rnd_cfg"] = None
    return settings | {
        "actor": actor | {"obs_normalization": True} | memory | noise | own,
        "critic": {"class_name": "RNNModel" if rnn else "MLPModel", "hidden_dims": [4], **memory},
        "obs_groups": {"actor": list(shapes), "critic": ["policy"]},
    }


def train(folder, activation="elu", rnn=None, clip_actions=None, images=None, **own):
    """The library's own inference, as a function of the bundle's inputs."""
    torch.manual_seed(0)
    shapes = {"policy": [7], **(images or {})}
    settings = settings_for(shapes, activation, rnn, own) | {"clip_actions": clip_actions}
    (folder / "params").mkdir(parents=True)
    (folder / "params/agent.yaml").write_text(yaml.dump(settings), encoding="utf-8")
    runners.OnPolicyRunner(environment(shapes), copy.deepcopy(settings), str(folder)).learn(2)
    runner = runners.OnPolicyRunner(environment(shapes), copy.deepcopy(settings), str(folder))
    runner.load(str(folder / "model_1.pt"))
    policy = runner.get_inference_policy()

    @torch.no_grad()
    def infer(obs, **others):
        action = policy(observed({name: torch.from_numpy(each) for name, each in {"policy": obs, **others}.items()}))
        return action if clip_actions is None else action.clamp(-clip_actions, clip_actions)

    return infer
