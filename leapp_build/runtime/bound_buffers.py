"""A pipeline of small ONNX models, bound once to shared buffers, so that a tick copies only what enters and leaves."""

from __future__ import annotations

from collections.abc import Sequence

from leapp_build.ir.pipeline import Endpoint
from leapp_build.runtime.models import BufferedModel
from leapp_build.runtime.plan import Buffers, Plan, node_failure
from leapp_build.runtime.sizes import zeros


class BoundBuffers(Buffers):
    def __init__(self, plan: Plan, models: Sequence[BufferedModel]) -> None:
        spec = plan.spec
        ports = spec.ports("input")
        self.inputs = [zeros(ports[each]) for each in spec.inputs]
        self.state = [zeros(ports[each]) for each in plan.state]
        self.values = [*self.inputs, *self.state, *map(zeros, spec.ports("output").values())]
        self._runs = []
        for step, model in zip(plan.steps, models, strict=True):
            slots = [plan.output_slots[Endpoint(step.node.name, port.name)] for port in step.node.outputs]
            self._runs.append((step.node, model.bind(step.gather(self.values), [self.values[at] for at in slots])))
        self._feedback = list(zip(self.state, plan.next_state(self.values), strict=True))

    @staticmethod
    def of(plan: Plan) -> BoundBuffers | None:
        models = [step.loaded for step in plan.steps if isinstance(step.loaded, BufferedModel)]
        return BoundBuffers(plan, models) if len(models) == len(plan.steps) else None

    def step(self) -> None:
        for node, run in self._runs:
            try:
                run()
            except Exception as error:
                raise node_failure(node, error) from error
        for buffer, array in self._feedback:
            buffer[...] = array
