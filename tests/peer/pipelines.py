"""Annotated pipelines that both tools export. Run as a script, it is the peer's side of the differential test.

Many habits share a pipeline, because each export and each process costs seconds.
"""

import json
import sys
from pathlib import Path

import leapp
import numpy as np
import torch
import yaml
from leapp import InputKindEnum, OutputKindEnum, TemporalAxis, annotate
from leapp.utils.tensor_description import TensorSemantics
from torch import nn

JOINTS = ["hip", "knee", "ankle"]


def mixed():
    """A loop through three backends, with state, a fan-out, an unused input and constant gains."""
    actor = nn.Linear(6, 3).eval()
    action, memory = torch.zeros(3), torch.ones(3)
    for _ in range(3):
        joints = TensorSemantics("q", torch.randn(3), InputKindEnum.JOINT_POSITION, JOINTS, {"source": "legs"})
        q = annotate.input_tensors("observe", joints)
        last, _ = annotate.input_tensors("observe", {"last_action": action, "unused": torch.randn(2)})
        obs = annotate.output_tensors("observe", {"obs": torch.cat([q, last])}, export_with="jit")

        obs = annotate.input_tensors("policy", {"obs": obs})
        memory = annotate.state_tensors("policy", {"memory": memory})
        memory = annotate.update_state("policy", {"memory": 0.5 * memory + torch.tanh(actor(obs))})
        action = annotate.output_tensors("policy", {"action": 2 * memory}, export_with="onnx")

        targets = 0.25 * annotate.input_tensors("drive", {"action": action})
        annotate.output_tensors(
            "drive",
            [TensorSemantics("targets", targets, OutputKindEnum.JOINT_POSITION, [JOINTS])],
            static_outputs=[TensorSemantics("kp", torch.full((3,), 40.0), "kp")],
            export_with="pt2",
        )


class Counter(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.zeros(2))
        self.register_buffer("scale", torch.full((2,), 3.0))

    def forward(self, x):
        self.total = self.total + x
        return self.scale * self.total


def habits():
    """Isaac Lab's habits and the rarer annotations."""
    counter, history, scratch = Counter(), torch.zeros(4, 3), torch.zeros(4)
    node = "Isaac-Reach-v0"
    for _ in range(3):
        with torch.inference_mode():
            q = annotate.input_tensors(node, {"q": torch.randn(1, 3)})
            window = TensorSemantics("window", torch.randn(4, 3), "custom/kind", [TemporalAxis(20), JOINTS])
            window = annotate.input_tensors(node, [window])
            past = annotate.state_tensors(node, {"h_policy_q": history})
            history = annotate.update_state(node, {"h_policy_q": torch.cat([past[1:], q])})
            annotate.output_tensors(node, {"mean": (history + window).mean(0)}, static_outputs=None, export_with="jit")

        arm = {"pos": torch.randn(2), "feet": [torch.randn(2), torch.randn(2)]}
        arm, count = annotate.input_tensors("nested", {"arm": arm, "count": torch.randint(0, 9, (2,))})
        out = {"sum": arm["pos"] + arm["feet"][0], "parts": [2 * arm["feet"][1], count + 1]}
        annotate.output_tensors(
            "nested", {"out": out}, static_outputs={"gains": {"kd": torch.ones(2)}}, export_with="jit"
        )

        x = annotate.input_tensors("fill", {"x": torch.randn(2)})
        buffer = annotate.register_buffer("fill", {"scratch": scratch.clone()})
        buffer[:2] = x
        annotate.output_tensors("fill", {"filled": buffer + 1}, export_with="jit")

    # One tick, because the peer's validation rejects further ticks of this module.
    x = annotate.input_tensors("double", {"x": torch.randn(2)})
    doubled = annotate.output_tensors("double", {"doubled": 2 * x}, export_with="jit")
    copy = annotate.mirror_leapp_tags(doubled, torch.zeros(2).copy_(doubled))
    x = annotate.input_tensors("count", {"x": copy})
    annotate.module("count", counter)
    annotate.output_tensors("count", {"y": counter(x)}, export_with="jit")


def expression(a, b):
    return a + b


def variables(a, b):
    c, d = a + b, a - b
    return c, d


def partly_named(a, b):
    c = a * b
    return None, c, (a + b, a - b)


def containers(a, scale=2.0):
    out = {"p": a["u"] * scale, "q": [a["v"] + 1, a["v"] * 2]}
    return out  # noqa: RET504


def starred(a, *rest, **named):
    return {"p": a + rest[0] + rest[1] + named["w"]}


def branches(a):
    first, second = a * 2, a * 3
    if a.ndim == 1:
        return first
    if a.ndim == 2:
        return second
    return a * 4


def uneven(a):
    y = a * 2
    if a.ndim == 1:
        return y
    return y, y


class Stage:
    def __init__(self):
        self.gain = torch.ones(2)

    def step(self, x):
        self.last = x * self.gain
        return x * 2


def methods():
    """Only the names matter here, so the nodes get no models."""

    def value():
        return torch.randn(2)

    for decorator in ("method", "_method"):

        def node(function, decorator=decorator, **params):
            return getattr(annotate, decorator)(node_name=f"{function.__name__}_{len(decorator)}", **params)(function)

        node(expression)(b=value(), a=value())
        node(variables)(value(), value())
        node(partly_named)(value(), value())
        node(containers)({"u": value(), "v": value()}, 3.0)
        node(starred)(value(), value(), value(), w=value())
        node(branches)(value())
        node(uneven)(value())
        node(Stage().step)(value())
    annotate._method(node_name="attributes", inputs=["self.gain"], outputs=["self.last"])(Stage.step)(Stage(), value())


RUNNABLE = (mixed, habits)


def export_all(folder):
    returned = {}
    for pipeline in (*RUNNABLE, methods):
        torch.manual_seed(0)
        leapp.start(pipeline.__name__, save_path=str(folder), dry_run=pipeline is methods)
        with torch.no_grad():
            pipeline()
        leapp.stop()
        configs = leapp.GraphConfigs(frequency=50, extra={"robot": "g1"})
        returned[pipeline.__name__] = leapp.compile_graph(visualize=False, graph_configs=configs)
    return returned


def run_all(folder):
    """Five ticks of each bundle, on inputs that depend only on the port and the tick."""
    results = {}
    for name in (pipeline.__name__ for pipeline in RUNNABLE):
        spec = folder / name / f"{name}.yaml"
        models = yaml.safe_load(spec.read_text(encoding="utf-8"))["models"]
        ports = {f"{node}/{port['name']}": port for node, model in models.items() for port in model["inputs"]}
        manager = leapp.InferenceManager(str(spec))
        for tick in range(5):
            inputs = {key: _sample(ports[key], f"{key}{tick}") for key in manager.inputs}
            for key, value in manager.run_policy(inputs).items():
                results[f"{name}/{key}/{tick}"] = value.flatten().tolist()
    return results


def _sample(port, seed):
    values = 3 * np.random.default_rng(list(seed.encode())).standard_normal(port["shape"])
    return torch.from_numpy(values.astype(port["dtype"]))


if __name__ == "__main__":
    ours, theirs = map(Path, sys.argv[1:])
    answer = {"returned": export_all(theirs), "on theirs": run_all(theirs), "on ours": run_all(ours)}
    (theirs / "answer.json").write_text(json.dumps(answer), encoding="utf-8")
