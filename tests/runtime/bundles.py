"""Small bundles, made without tracing or exporting."""

import hashlib
from dataclasses import replace

import numpy as np
import onnx
import yaml

from leapp_build.bundle.assemble import assemble
from leapp_build.ir.files import Model, Part, TraceFiles
from leapp_build.ir.pipeline import Edge, Endpoint, Node, Pipeline
from leapp_build.ir.port import Dim, Port
from leapp_build.ir.samples import Run, Tick, save_samples
from leapp_build.ir.target import Target
from leapp_build.ir.tensors import numpy_dtype, save_tensors


def floats(*values):
    return np.array(values, np.float32)


def port(name, *shape, dtype="float32", dynamic=None, **semantics):
    return Port(name, dtype, shape, dynamic or {}, semantics)


def edge(source, target, feedback=False):
    return Edge(Endpoint(*source.split("/", 1)), Endpoint(*target.split("/", 1)), feedback)


def save_onnx(path, node, ops, names, weights, side_file=None):
    """`ops` holds (operator, inputs, output) or (operator, inputs, output, attributes)."""

    def described(ports, renamed):
        return [
            onnx.helper.make_tensor_value_info(
                renamed[each.name],
                onnx.helper.np_dtype_to_tensor_dtype(numpy_dtype(each.dtype)),
                [each.dynamic[axis].name if axis in each.dynamic else size for axis, size in enumerate(each.shape)],
            )
            for each in ports
        ]

    graph = onnx.helper.make_graph(
        [onnx.helper.make_node(op, inputs, [output], **dict(*rest)) for op, inputs, output, *rest in ops],
        "graph",
        described(node.inputs, names[0]),
        described(node.outputs, names[1]),
        [onnx.numpy_helper.from_array(array, name) for name, array in weights.items()],
    )
    model = onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", 17)], ir_version=8)
    onnx.save(model, path, save_as_external_data=bool(side_file), location=side_file, size_threshold=0)


def part(folder, node, model, initial=None, outputs=None):
    """With three ticks of samples, on which every input is 1, 2, then 3."""
    traces = folder.with_name(f"{folder.name}.traces")
    traces.mkdir(parents=True, exist_ok=True)
    files = TraceFiles.under(traces, len(list(traces.iterdir())))
    ticks = [
        Tick({each.name: np.full(each.shape, value, numpy_dtype(each.dtype)) for each in node.inputs}, outputs or {})
        for value in (1, 2, 3)
    ]
    save_samples([Run("trace", ticks)], files.samples)
    save_tensors(initial or {}, files.initial)
    return Part(node, files, model, folder)


def onnx_part(folder, node, ops, weights=None, side_file=None, file=None, **samples):
    folder.mkdir(parents=True, exist_ok=True)
    both = {each.name for each in node.inputs} & {each.name for each in node.outputs}
    names = [
        {each.name: each.name + suffix * (each.name in both) for each in ports}
        for ports, suffix in ((node.inputs, "_in"), (node.outputs, "_out"))
    ]
    file = file or f"{node.name}.onnx"
    save_onnx(folder / file, node, ops, names, weights or {}, side_file)
    files = (file, side_file) if side_file else (file,)
    return part(folder, node, Model("onnx", files, *names, {"opset_version": 17}), **samples)


def finish(folder, pipeline, parts, target=None, **options):
    """Assembles, and writes SHA256SUMS as publishing does. Returns the warnings."""
    by_name = {each.node.name: each for each in parts}
    notes = assemble(pipeline, by_name, folder, target=target or Target(), **options)
    write_sums(folder)
    return notes


def write_sums(folder):
    files = sorted(each for each in folder.iterdir() if each.name != "SHA256SUMS")
    lines = [f"{hashlib.sha256(each.read_bytes()).hexdigest()}  {each.name}\n" for each in files]
    (folder / "SHA256SUMS").write_text("".join(lines), encoding="utf-8")


def controller_parts(folder, gain=2.0, joints=("hip", "knee"), start=0.5, side_file=None, op="Mul"):
    """obs = position + last; total += obs; action = gain * total; last = action; target = -action."""
    position = port("position", 2, kind="state/joint/position", element_names=list(joints))
    observe = Node("observe", (position, port("last", 2)), (port("obs", 2),))
    policy = Node("policy", (port("obs", 2), port("total", 2)), (port("action", 2), port("total", 2)))
    actuate = Node("actuate", (port("action", 2),), (port("target", 2),))
    policy_ops = [("Add", ["obs", "total_in"], "total_out"), (op, ["total_out", "gain"], "action")]
    parts = [
        onnx_part(folder, observe, [("Add", ["position", "last"], "obs")], initial={"last": floats(0, 0)}),
        onnx_part(
            folder, policy, policy_ops, {"gain": floats(gain, gain)}, side_file, initial={"total": floats(start, start)}
        ),
        onnx_part(folder, actuate, [("Neg", ["action"], "target")]),
    ]
    edges = (
        edge("observe/obs", "policy/obs"),
        edge("policy/action", "actuate/action"),
        edge("policy/action", "observe/last", feedback=True),
        edge("policy/total", "policy/total", feedback=True),
    )
    outputs = (Endpoint("actuate", "target"), Endpoint("policy", "action"))
    return Pipeline("walk", (observe, policy, actuate), edges, outputs, {"frequency": 50}), parts


def controller(folder, **options):
    finish(folder, *controller_parts(folder, **options))
    return folder / "walk.yaml"


def single(folder, node, ops, *, target=None, **options):
    """A one-node bundle. An output named like an input is state."""
    state = [each.name for each in node.inputs if each.name in {output.name for output in node.outputs}]
    edges = tuple(Edge(Endpoint(node.name, name), Endpoint(node.name, name), True) for name in state)
    notes = finish(folder, Pipeline("one", (node,), edges, ()), [onnx_part(folder, node, ops, **options)], target)
    return folder / "one.yaml", notes


def identity(folder, described, **options):
    node = Node("n", (replace(described, name="x"),), (replace(described, name="y", semantics={}),))
    return single(folder, node, [("Identity", ["x"], "y")], **options)


def batched(folder, initial):
    batch = {0: Dim("batch", 1, 8)}
    x, mask, total, y = (port(name, 2, 1, dynamic=batch) for name in ("x", "mask", "total", "y"))
    ops = [("Add", ["x", "total_in"], "total_out"), ("Mul", ["total_out", "mask"], "y")]
    return single(folder, Node("n", (x, mask, total), (y, total)), ops, initial={"total": initial})[0]


def document(path):
    return yaml.safe_load(path.read_bytes())


def edit(path, change):
    data = document(path)
    change(data)
    path.write_text(yaml.safe_dump(data, sort_keys=False), encoding="utf-8")
    return path
