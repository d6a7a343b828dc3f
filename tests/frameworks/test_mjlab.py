import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from leapp_build import InferenceManager
from tests.adapters.drafts import drafted

OWN_TASK = """
    import torch
    from mjlab.envs import mdp
    from mjlab.managers import EventTermCfg, ObservationTermCfg
    from mjlab.tasks import registry
    from mjlab.utils.noise import UniformNoiseCfg

    def phase(env, period):
        return torch.sin(env.episode_length_buf * env.step_dt / period)[:, None]

    def steps(env, period):
        return torch.full((env.num_envs, 1), env.common_step_counter % 7 / period)

    def lean(env, env_ids):
        env.scene["cartpole"].data.default_joint_pos[:, 0] = 0.25

    cfg, agent = registry.load_env_cfg("Mjlab-Cartpole-Balance"), registry.load_rl_cfg("Mjlab-Cartpole-Balance")
    terms = cfg.observations["actor"].terms
    terms["phase"] = ObservationTermCfg(func=phase, params={"period": 0.3})
    terms["actions"] = ObservationTermCfg(func=mdp.last_action, history_length=3)
    terms["cart_pos"].history_length, terms["cart_pos"].noise = 4, UniformNoiseCfg()
    terms["cart_vel"].delay_max_lag = 2
    cfg.events["lean"] = EventTermCfg(func=lean, mode="startup")
    cfg.episode_length_s = 3
    agent.actor.obs_normalization, agent.clip_actions = True, 0.05
    for model in (agent.actor, agent.critic):
        model.class_name, model.rnn_type, model.rnn_hidden_dim = "RNNModel", "lstm", 8
    # More
    registry.register_mjlab_task("Own", cfg, cfg, agent)
"""


def train(project, task, *options):
    """With mjlab's own command."""
    small = ["--env.scene.num-envs=4", "--agent.max-iterations=1", "--agent.num-steps-per-env=4"]
    quiet = ["--agent.logger=tensorboard", "--agent.upload-model=False", "--gpu-ids", "None"]
    command = [sys.executable, "-m", "mjlab.scripts.train", task, *small, *quiet, *options]
    subprocess.run(command, env=os.environ | project.env, check=True)
    return str(max(Path("logs").glob("**/model_*.pt")))


def with_own_task(project, more=""):
    project.write("site/own-1.dist-info/METADATA", "Name: own\nVersion: 1\n")
    project.write("site/own-1.dist-info/entry_points.txt", "[mjlab.tasks]\nown = own_task\n")
    project.write("site/own_task.py", OWN_TASK.replace("# More", f"{more}# More"))
    project.env["PYTHONPATH"] = os.pathsep.join([str(project.root / "site"), *sys.path])


def passes_its_check(project):
    """The check holds the bundle to mjlab's own runner and environment for 200 ticks."""
    build = project.build()
    assert build.json["warnings"] == []
    assert any(task.startswith("check") for task in build.having("ran"))
    (spec,) = (path for path in project.root.glob("build/*/*.yaml") if path.stem == path.parent.name)
    return InferenceManager(spec)


def test_a_walking_task(project):
    task = "Mjlab-Velocity-Flat-Unitree-Go1"
    said = project.leapp("init", task, "--weights", train(project, task)).stderr
    assert "encoder_bias" in said and "noise of the observations" in said
    manager = passes_its_check(project)
    inputs = manager.get_mock_input()
    sensors = ["imu_lin_vel", "imu_ang_vel", "root_link_quat_w", "joint_pos", "joint_vel"]
    assert set(inputs) == {"policy/twist_command", *(f"policy/robot_{name}" for name in sensors)}
    outputs = manager.run_policy(inputs)
    assert (outputs["policy/robot_kp"] > outputs["policy/robot_kd"]).all() and outputs["policy/robot_kd"].all()


def test_a_task_of_the_users_with_history_a_clock_and_memory(project):
    with_own_task(project)
    checkpoint = train(project, "Own", "--env.actions.effort.scale=3")
    manager = passes_its_check(drafted(project, "Own", "--weights", checkpoint))
    assert "events: [lean]" in Path("leapp.yaml").read_text(encoding="utf-8")
    inputs = {name: np.full((1, 2), 50, "float32") for name in manager.get_mock_input()}
    efforts = [manager.run_policy(inputs)["policy/cartpole_joint_effort_target"] for _ in range(9)]
    assert np.abs(efforts).max() == pytest.approx(3 * 0.05)

    project.edit("site/own_task.py", "# More", "del terms['phase']")
    assert "was trained with another `observations.actor.terms`" in project.build(status=1).stderr


def test_the_check_finds_a_value_that_no_port_shows(project):
    with_own_task(project, "terms['phase'].func, agent.clip_actions = steps, None")
    drafted(project, "Own", "--weights", train(project, "Own"))
    assert "should be at most 0.001" in project.build(status=1).stderr
    assert not Path("build/own").exists()
