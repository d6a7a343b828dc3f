import os
import subprocess
import sys
from pathlib import Path

from tests.adapters.drafts import drafted

OWN_TASK = """
    import torch
    from mjlab.envs import mdp
    from mjlab.managers import EventTermCfg, ObservationTermCfg
    from mjlab.tasks import registry
    from mjlab.utils.noise import UniformNoiseCfg

    def phase(env, period):
        return torch.sin(env.episode_length_buf * env.step_dt / period)[:, None]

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
    project.write("site/own_task.py", OWN_TASK.replace("# More", more))
    project.env["PYTHONPATH"] = os.pathsep.join([str(project.root / "site"), *sys.path])


def checked(project):
    result = project.build().json
    assert result["warnings"] == []
    (check,) = (task for task in result["tasks"] if task["stage"] == "check")
    return check


def test_a_walking_task(project):
    task = "Mjlab-Velocity-Flat-Unitree-Go1"
    checkpoint = train(project, task)
    said = project.leapp("init", task, "--weights", checkpoint).stderr
    assert "encoder_bias" in said and "noise of the observations" in said
    print(checked(project))


def test_a_task_of_the_users_with_history_a_clock_and_memory(project):
    with_own_task(project)
    checkpoint = train(project, "Own", "--env.actions.effort.scale=3")
    print(checked(drafted(project, "Own", "--weights", checkpoint)))
