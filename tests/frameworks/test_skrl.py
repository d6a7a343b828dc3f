import copy
from pathlib import Path

import numpy as np
import pytest
import skrl
import torch
import yaml
from gymnasium import spaces
from skrl.envs.wrappers.torch import wrap_env
from skrl.utils.runner.torch import Runner

from tests.adapters.drafts import assert_matches, built, drafted
from tests.frameworks.environments import Random

OLD = skrl.__version__.startswith("1.")
SCALER = "state_preprocessor" if OLD else "observation_preprocessor"
UNBOUNDED = spaces.Box(-np.inf, np.inf, (3,))


def model(kind, output, activation="elu", **others):
    net = {"name": "net", "input": "STATES" if OLD else "OBSERVATIONS", "layers": [16, 8], "activations": activation}
    return {"class": kind, "network": [net], "output": output, **others}


def train(policy, actions=UNBOUNDED, separate=True, scaler=SCALER):
    """The checkpoint, and the library's own inference."""
    value = model("DeterministicMixin", "ONE", policy["network"][0]["activations"])
    agent = {"class": "PPO", "rollouts": 8, "mini_batches": 1, "learning_epochs": 1, "learning_rate": 0.01}
    agent |= {scaler: "RunningStandardScaler", f"{scaler}_kwargs": None}
    agent |= {"value_preprocessor": "RunningStandardScaler", "value_preprocessor_kwargs": None}
    agent["experiment"] = {
        "directory": "logs",
        "experiment_name": "run",
        "checkpoint_interval": 16,
        "write_interval": 0,
    }
    settings = {
        "seed": 1,
        "models": {"separate": separate, "policy": policy, "value": value},
        "memory": {"class": "RandomMemory", "memory_size": -1},
        "agent": agent,
        "trainer": {"class": "SequentialTrainer", "timesteps": 16, "headless": True, "disable_progressbar": True},
    }
    Runner(wrap_env(Random(actions), "gymnasium"), copy.deepcopy(settings)).run()
    Path("logs/run/params").mkdir()
    Path("logs/run/params/agent.yaml").write_text(yaml.dump(settings), encoding="utf-8")
    agent = Runner(wrap_env(Random(actions), "gymnasium"), settings).agent
    agent.load(checkpoint := "logs/run/checkpoints/agent_16.pt")
    agent.set_running_mode("eval") if OLD else agent.enable_training_mode(False, apply_to_models=True)

    @torch.no_grad()
    def infer(obs):
        outputs = agent.act(torch.tensor(obs), *[None] * (not OLD), timestep=0, timesteps=0)[-1]
        return outputs["mean_actions"] if "mean_actions" in outputs else outputs["net_output"].argmax(-1, keepdim=True)

    return checkpoint, infer


@pytest.mark.parametrize(("separate", "scaler"), [(True, SCALER), (False, "state_preprocessor")])
def test_a_run(project, separate, scaler):
    checkpoint, infer = train(model("GaussianMixin", "tanh(ACTIONS)", "relu"), separate=separate, scaler=scaler)
    assert_matches(built(drafted(project, checkpoint)), infer, scale=10)


@pytest.mark.skipif(OLD, reason="it never clips the mean")
def test_a_clipped_mean_asks_for_the_bounds(project):
    checkpoint, infer = train(model("GaussianMixin", "ACTIONS", clip_mean_actions=True), spaces.Box(-0.1, 0.2, (3,)))
    drafted(project, checkpoint, todo=["action_bounds"]).edit("leapp.yaml", "[-1, 1]", "[-0.1, 0.2]")
    assert_matches(built(project), infer)


def test_discrete_actions(project):
    checkpoint, infer = train(model("CategoricalMixin", "ACTIONS"), spaces.Discrete(4))
    assert_matches(built(drafted(project, checkpoint)), infer)


@pytest.mark.parametrize("separate", [True, False])
def test_a_checkpoint_alone_asks_for_what_it_lacks(project, separate):
    checkpoint, infer = train(model("GaussianMixin", "ACTIONS"), separate=separate)
    Path("logs/run/params/agent.yaml").unlink()
    todo = ["activations", "output", *["clip_mean_actions"] * (not OLD), "clip_threshold", "epsilon", "action_bounds"]
    assert_matches(built(drafted(project, checkpoint, todo=todo)), infer, scale=10)
