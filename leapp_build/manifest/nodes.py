"""Reads one node, in either style."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from leapp_build.errors import did_you_mean
from leapp_build.ir.port import Dim, Port
from leapp_build.ir.recipe import Checkpoint, DeclaredRecipe, Input, NodeOptions, Output, State
from leapp_build.manifest import limits, ports
from leapp_build.manifest.dynamic import Shapes, read_dynamic_axes
from leapp_build.manifest.items import Item
from leapp_build.manifest.levels import IN_CODE, UNKNOWN, Context, read_settings
from leapp_build.manifest.model import NodeConfig, Settings
from leapp_build.manifest.names import clean_path, with_clean_paths
from leapp_build.manifest.precision import read_precision
from leapp_build.manifest.problems import quoted
from leapp_build.manifest.settings import NO_BACKEND, merged_validation

SECTIONS = ("inputs", "state", "outputs")
_DECLARED_KEYS = ("entry", "module", "args", "weights", "call", "call_args", "every")
_MODULE_KEYS = {
    "args": "pass constant arguments to a function with `call_args`",
    "weights": "name the class or factory under `module`",
    "call": "name the class or factory under `module`",
}


@dataclass(frozen=True)
class ReadNode:
    config: NodeConfig
    options: NodeOptions
    item: Item
    ports: dict[str, list[Item]]
    """By section."""


def read_node(item: Item, wider: Sequence[Settings], backend: str, seed: int | None, context: Context) -> ReadNode:
    """`seed` is None under a pipeline `entry`."""
    settings = read_settings(item, [backend], context)
    sections = {section: ports.port_items(item, section, context) for section in SECTIONS}
    levels = (*wider, settings)
    if seed is None:
        _refuse_declarations(item, sections, context)
        recipe, options = None, _options(item, sections, levels, backend, None, None, context)
    else:
        recipe = _declared(item, sections, levels, backend, seed, context)
        options = recipe.options
    semantics = {
        section: {each.name: ports.read_semantics(each, context) for each in sections[section]} for section in SECTIONS
    }
    # Only an input can be a setpoint.
    carried = {name: {k: v for k, v in own.items() if k != "is_setpoint"} for name, own in semantics["state"].items()}
    outputs = carried | {name: {**carried.get(name, {}), **own} for name, own in semantics["outputs"].items()}
    places = {f"{section}.{each.name}": each.key_where for section in SECTIONS for each in sections[section]}
    if isinstance(item.value("dynamic_axes"), dict):
        places |= {f"dynamic_axes.{each.name}": each.key_where for each in item.under("dynamic_axes")}
    inputs = semantics["inputs"] | semantics["state"]
    precision = read_precision(item, backend, context)
    config = NodeConfig(item.name, settings, recipe, inputs, outputs, item.key_where, places, precision)
    return ReadNode(config, options, item, sections)


def shared_options(levels: Sequence[Settings], backend: str) -> NodeOptions:
    validation = merged_validation(levels)
    path = _model_path(levels) if backend == NO_BACKEND else _model_path(levels[1:]) if backend == IN_CODE else None
    return NodeOptions(probes=validation.get("probes"), ticks=validation.get("ticks"), model_path=path)


def _model_path(levels: Sequence[Settings]) -> str | None:
    return next((path for level in levels[::-1] if (path := level.backend_params.get("model_path"))), None)


def read_code(item: Item | None, context: Context) -> str | None:
    """`module:name` or `path.py:name`; for `module`, also the path of a TorchScript file."""
    if item is None:
        return None
    place, _, name = item.data.strip().rpartition(":")
    if place and all(part.isidentifier() for part in name.split(".")):
        if place.endswith(".py") and place.isprintable():
            return f"{clean_path(place, context.root)}:{name}"
        if all(part.replace("-", "_").isidentifier() for part in place.split(".")):
            return f"{place}:{name}"
    elif item.name == "module" and not _looks_like_code(item.data):
        return context.path(item)
    stem, _, last = item.data.rpartition(".")
    meant = f"did you mean {quoted(f'{stem}:{last}')}?" if not place and stem and last != "py" else ""
    hint = meant or "write `module:name` or `path/to/file.py:name`"
    context.problems.add(f"{quoted(item.data)} does not name code to import", item.where, hint)
    return None


def _looks_like_code(text: str) -> bool:
    """Whether the text was meant to name code, as `gait.Policy`, `gait.py` and `gait:` are, but not `policy.pt`."""
    parts = text.split(".")
    is_class = all(map(str.isidentifier, parts)) and parts[-1][0].isupper() and not parts[-1].isupper()
    return is_class or parts[-1] == "py" or ":" in text[2:]


def _options(
    item: Item,
    sections: dict[str, list[Item]],
    levels: Sequence[Settings],
    backend: str,
    shapes: Shapes | None,
    inputs: Sequence[str] | None,
    context: Context,
) -> NodeOptions:
    """`inputs` is None where only a trace will show them."""
    assume = tuple(sorted({each.data.strip().replace("\\", "/") for each in item.under("assume")}))
    options, given = replace(shared_options(levels, backend), assume=assume), item.get("dynamic_axes")
    if inputs is None and given and isinstance(given.data, list):
        return replace(options, input_axes={each.data: Dim(f"axis{each.data}") for each in given})
    every = [port for section in sections.values() for port in section]
    return replace(options, dynamic_axes=read_dynamic_axes(given, shapes, inputs or (), every, context.problems))


def _refuse_declarations(item: Item, sections: dict[str, list[Item]], context: Context) -> None:
    given = [each for each in item if each.name in _DECLARED_KEYS]
    given += [key for each in sections.values() for port in each for key in port if key.name not in ports.SEMANTICS]
    for key in given:
        if not key.broken:
            problem = f"`{key.name}` cannot be set under a pipeline `entry`, whose code defines the nodes"
            context.problems.add(problem, key.key_where, "remove it, or remove the pipeline's `entry`")


def _declared(
    item: Item, sections: dict[str, list[Item]], levels: Sequence[Settings], backend: str, seed: int, context: Context
) -> DeclaredRecipe:
    inputs = tuple(ports.read_input(each, context) for each in sections["inputs"])
    state = tuple(ports.read_state(each, context) for each in sections["state"])
    outputs = tuple(ports.read_output(each, context) for each in sections["outputs"])
    every: tuple[Input | State | Output, ...] = (*outputs, *state, *inputs)
    shapes = {port.name: port.shape for port in every}
    names = [each.name for each in inputs]
    options = _options(item, sections, levels, backend, shapes if item.intact else None, names, context)
    has_code = "entry" in item or "module" in item
    recipe = DeclaredRecipe(
        name=item.name,
        inputs=inputs,
        state=state,
        outputs=outputs,
        entry=read_code(item.get("entry"), context),
        module=read_code(item.get("module"), context),
        prebuilt=None if has_code else _model_path(levels),
        args=with_clean_paths(item.value("args") or None, context.root),
        weights=_checkpoint(item.get("weights"), context),
        call=item.value("call"),
        call_args=with_clean_paths(item.value("call_args") or None, context.root),
        options=options,
        seed=seed,
        every=item.value("every", 1),
        where=next((code.where for key in ("entry", "module") if (code := item.get(key))), item.key_where),
    )
    _check_code(item, recipe, backend, context)
    _check_ports(item, recipe, context)
    for section, items in sections.items():
        for each in items:
            if (shape := each.value("shape")) is not None and each.intact:
                dynamic = options.dynamic_axes.get(each.name, {})
                port = Port(each.name, "float32", tuple(shape), dynamic, ports.read_semantics(each, context))
                ports.check_port_semantics(each, port, "output" if section == "outputs" else "input", context)
    return recipe


def _checkpoint(item: Item | None, context: Context) -> Checkpoint | None:
    path = item and (item if isinstance(item.data, str) else item.get("path"))
    if item is None or path is None:
        return None
    key, prefix, weights_only = item.value("key"), item.value("prefix") or None, item.value("weights_only", True)
    return Checkpoint(context.path(path), key, prefix, weights_only, path.where)


def _check_code(item: Item, recipe: DeclaredRecipe, backend: str, context: Context) -> None:
    refuse = context.problems.add
    if "entry" in item and "module" in item:
        hint = "keep `entry` for a function, or `module` for a class, a factory or a TorchScript file"
        refuse("`entry` and `module` exclude each other", item.children["module"].key_where, hint)
    if recipe.every > 1 and backend == NO_BACKEND:
        hint = "give the node Python code and a backend, or let the robot's loop call the model less often"
        refuse(
            "`every` cannot be put into a prebuilt model, which is shipped as it is",
            item.children["every"].key_where,
            hint,
        )
    if not item.intact or "module" in item:
        return
    for key, hint in _MODULE_KEYS.items():
        if key in item:
            refuse(f"`{key}` needs `module`", item.children[key].key_where, hint)
    has_params = "backend_params" in item
    if "entry" not in item and backend != UNKNOWN and not (recipe.prebuilt and backend == NO_BACKEND):
        hint = (
            "add `entry` or `module`; a prebuilt model takes `backend: none` and `backend_params: {model_path: FILE}`"
        )
        if not has_params or backend == NO_BACKEND or "model_path" not in item.children["backend_params"].raw.entries:
            refuse(f"the node {quoted(item.name)} has nothing to export", item.key_where, hint)


def _check_ports(item: Item, recipe: DeclaredRecipe, context: Context) -> None:
    problems = context.problems
    inputs, outputs = {each.name for each in recipe.inputs}, [each.name for each in recipe.outputs]
    if item.intact and not outputs and not recipe.prebuilt:
        problems.add(f"the node {quoted(item.name)} has no outputs", item.key_where, "add `outputs: [NAME]`")
    produced = set(outputs)
    declared = item.children["state"].children if recipe.state else {}
    for state in recipe.state:
        if state.name in inputs:
            problems.add(f"{quoted(state.name)} is both an input and a state", state.where, "rename one")
        elif state.attribute and item.intact and "module" not in item:
            problems.add("a state's `attribute` needs `module`", state.where, "pass the state in and return it instead")
        elif produced and state.name not in produced and not state.attribute and declared[state.name].intact:
            hint = "add an output of that name, or give the state an `attribute`"
            if close := did_you_mean(state.name, outputs, otherwise=""):
                hint = f"{hint}; {close}"
            problems.add(f"no output updates the state {quoted(state.name)}", state.where, hint)
    every: tuple[Input | State | Output, ...] = (*recipe.inputs, *recipe.state, *recipe.outputs)
    sizes = [ports.elements(port.shape) for port in every]
    ticks = (recipe.options.ticks or 0) + (recipe.options.probes or 0)
    if max(sizes, default=0) <= limits.SAMPLE_ELEMENTS and sum(sizes) * max(ticks, 1) > limits.RUN_ELEMENTS:
        problem = f"the samples of {quoted(item.name)} would pass the limit of {limits.RUN_ELEMENTS:,} elements"
        problems.add(problem, item.key_where, "ask for fewer `ticks` and `probes`, or smaller shapes")
