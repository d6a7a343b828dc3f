"""Build outcomes made by hand, with the text that a user controls as a parameter."""

import math
from pathlib import Path

from leapp_build.errors import Diagnostic, Location
from leapp_build.ir.files import AuditEntry, Model
from leapp_build.ir.pipeline import Edge, Endpoint, Node, Pipeline
from leapp_build.ir.port import Dim, Port
from leapp_build.ir.verdict import Check, Tolerance, Verdict
from leapp_build.reports.outcome import BuildOutcome, PipelineOutcome, TaskId, TaskOutcome

MARKUP = "<img src=x onerror=\"document.title='ran'\"></svg></pre>&amp;]]>|*a*[b](c)```\x1b[2J\x00膝"


def task(stage, pipeline, node, status="ran", reason="", started=0.0, seconds=0.0, **rest):
    return TaskOutcome(TaskId(stage, pipeline, node), status, reason, started, seconds, **rest)


def check(output, kind, margins):
    return Check(output, kind, Tolerance(), tuple(margin * 1e-5 for margin in margins), tuple(margins))


def passing(root: Path, text: str = "") -> BuildOutcome:
    """Two nodes with state. `text` is appended to every name and message."""
    name, observe, policy, obs, action = (each + text for each in ("walk", "observe", "policy", "obs", "action"))
    joints = {"kind": "state/joint/position" + text, "element_names": [["hip" + text, "knee"]], "unit" + text: "rad"}
    hidden, features = Port("hidden", "float32", (1, 8)), Port(obs, "float32", (1, 4), {0: Dim("batch" + text)})
    nodes = (
        Node(observe, (Port("q" + text, "float32", (2,), semantics=joints),), (features,), pruned=("imu" + text,)),
        Node(policy, (features, hidden), (Port(action, "float32", (2,)), hidden)),
    )
    edges = (
        Edge(Endpoint(observe, obs), Endpoint(policy, obs)),
        Edge(Endpoint(policy, "hidden"), Endpoint(policy, "hidden"), feedback=True),
    )
    audit = (AuditEntry("actor.weight" + text, "transposed", (4, 2), (2, 4)), AuditEntry("c0", "constant", (), None))
    drifting = [1e-4 * (1 + tick) * (1.5 + math.sin(tick)) for tick in range(50)]
    checks = (
        check(action, "trace", [0, 0.002, 0.01]),
        check(action, "probe", [0.004, 0.03, 0.25]),
        check(action, "closed loop", drifting),
        check("hidden", "closed loop", [each / 9 for each in reversed(drifting)]),
    )
    place = Location("gait.py" + text, 7, text="    kp = torch.zeros(2)" + text)
    warning = Diagnostic(f"`kp{text}` is all zeros", place, "set the gains" + text, "warning", text)
    note = Diagnostic("found the state `hidden`" + text, level="note")
    tasks = (
        task("trace", name, None, "ran", "gait.py changed" + text, 0.1, 1.9, diagnostics=(warning, note)),
        task("export", name, observe, "fresh", diagnostics=(warning,)),
        task("export", name, policy, "refit", "policy.pt changed", 2.0, 0.3),
        task("validate", name, observe, "restored", "from the cache", 2.0, 0.01),
        task("validate", name, policy, "ran", "the model changed", 2.3, 0.5),
        task("bundle", name, None, "ran", "a model changed", 2.8, 0.2),
    )
    outcome = PipelineOutcome(
        name,
        Pipeline(name, nodes, edges, (Endpoint(policy, action),), {"frequency": 50, "robot" + text: text}),
        {observe: "jit-script", policy: "onnx-dynamo"},
        {
            observe: Model("jit", (observe + ".pt",), {}, {}),
            policy: Model("onnx", (policy + ".onnx",), {}, {}, {"opset_version": 18}, audit=audit),
        },
        {observe: Verdict((check(obs, "trace", [0, 0]),)), policy: Verdict(checks)},
        root / "build" / name,
        {policy + ".onnx": "ab" * 32},
    )
    return BuildOutcome(tasks, (outcome,), 3.1)


def failing(text: str = "") -> BuildOutcome:
    """One pipeline that fails in its trace, and one in validation."""
    frames = '  File "arm.py", line 3, in run\n    load()' + text
    crash = Diagnostic("KeyError: 'actor'" + text, Location("arm.py", 3, text="    load()"), details=frames)
    mismatch = Diagnostic("`grip` differs on probe 2", hint="compare the first diverging operation")
    tasks = (
        task("trace", "arm" + text, None, "failed", "first build", 0, 1.0, diagnostics=(crash,), log=".leapp/arm.log"),
        task("bundle", "arm" + text, None, "skipped", "the trace failed" + text),
        task("validate", "hand", "grasp", "failed", "first build", 1.0, 0.5, diagnostics=(mismatch,)),
    )
    verdict = Verdict((check("grip", "closed loop", [0.1, 1.001, math.nan, math.inf]),), (mismatch,))
    pipelines = (PipelineOutcome("arm" + text), PipelineOutcome("hand", verdicts={"grasp": verdict}))
    return BuildOutcome(tasks, pipelines, 1.6)
