"""The inputs of a whole pipeline, tick after tick: from `recordings`, from `samples`, or generated."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace

from leapp_build.ir.files import Part
from leapp_build.ir.noise import noise_kind
from leapp_build.ir.pipeline import Endpoint, Node, ports_of
from leapp_build.ir.recipe import Input, Supply
from leapp_build.ir.recording import Recording
from leapp_build.ir.samples import load_samples
from leapp_build.ir.tensors import Array, load_tensors
from leapp_build.recordings.columns import Wanted
from leapp_build.recordings.read import Row, read_rows
from leapp_build.runtime.closed_loop import ClosedLoop, TickFunction
from leapp_build.runtime.noise import NoiseSource
from leapp_build.runtime.sizes import zeros
from leapp_build.trace.declared.ports import feeds_of
from leapp_build.trace.probes.feeds import SCALES, Feed
from leapp_build.validate.loop import joined
from leapp_build.validate.sizes import sizes_of

_GENERATED_EPISODE = 32
_KEPT_ROWS = 8


class Episodes:
    """Ports go by `node/port`, with their traced names. Every pass gives the same rows."""

    def __init__(self, supply: Supply, parts: Mapping[str, Part]) -> None:
        self.supply, self.parts, pipeline = supply, parts, supply.pipeline
        self._ports = ports_of(pipeline, "input")
        edges = dict.fromkeys([*pipeline.edges, *supply.edges])
        self.forward = {str(edge.target): str(edge.source) for edge in edges if not edge.feedback}
        self.feedback = {str(edge.target): str(edge.source) for edge in pipeline.edges if edge.feedback}
        saved = {name: load_tensors(part.trace.initial) for name, part in parts.items()}
        targets = (edge.target for edge in pipeline.edges if edge.feedback)
        self.initial = {str(each): saved[each.node].get(each.port, zeros(self._ports[each])) for each in targets}
        self._specs = {Endpoint(name, spec.name): spec for name, own in supply.recipes.items() for spec in own.inputs}
        feeds = {end: feed for node in pipeline.nodes for end, feed in self._feeds(node).items()}
        self._sampled = {end: feeds[end] for end, spec in self._specs.items() if spec.samples}
        fed = self.forward.keys() | self.feedback.keys()
        self._outer = {end: feed for end, feed in feeds.items() if str(end) not in fed}

    def _feeds(self, node: Node) -> dict[Endpoint, Feed]:
        """Also of the inputs that the graph ignores, which the Python still takes."""
        feeds, seed, traced = {}, self.supply.seed, load_samples(self.parts[node.name].trace.samples)[0].ticks
        for port in node.inputs:
            spec = self._specs.get(Endpoint(node.name, port.name), Input(port.name))
            seen = [tick.inputs[port.name] for tick in traced if port.name in tick.inputs]
            feeds[port.name] = Feed(
                node.name, port, seed, spec.range, seen * (node.style == "annotated" or bool(spec.samples))
            )
        if recipe := self.supply.recipes.get(node.name):
            own = (spec for spec in recipe.inputs if f"{node.name}/{spec.name}" not in self.forward)
            feeds |= feeds_of(replace(recipe, inputs=tuple(spec for spec in own if spec.name not in feeds)), {})
        return {Endpoint(node.name, name): feed for name, feed in feeds.items()}

    def loop(self, steps: Mapping[str, TickFunction]) -> ClosedLoop:
        return ClosedLoop(joined(steps, self.forward), self.feedback, self.initial)

    def enter(self, loop: ClosedLoop, row: Row) -> None:
        """Sets the state that the row starts from. Samples of a fed-back input stand for the loop's own value."""
        given = {key: row.values[key] for key in self.feedback.keys() & row.values.keys()}
        loop.state = {**(self.initial if row.starts else loop.state), **given}

    @property
    def outer_inputs(self) -> dict[str, bool]:
        """What the robot must give, each with whether a file gives it here."""
        live = (end for end in self._outer if end in self._ports and not noise_kind(self._ports[end]))
        return {str(end): bool(self.supply.recordings) or end in self._sampled for end in live}

    def recorded(self) -> Iterator[Row]:
        wanted = [
            Wanted.of(end.node, feed.port, "input" if end in self._ports and not noise_kind(feed.port) else "optional")
            for end, feed in self._outer.items()
        ]
        return self._completed(row for each in self.supply.recordings for row in read_rows(each, wanted))

    def sampled(self) -> Iterator[Row]:
        """The inputs' `samples` side by side, until the longest ends. The shorter ones start again."""

        def rows() -> Iterator[Row]:
            for together in zip(*(_again_and_again(self._reader(end)) for end in self._sampled), strict=False):
                if not (fresh := [row for row, is_first in together if is_first]):
                    return
                values = {key: value for row, _ in together for key, value in row.values.items()}
                yield Row(fresh[0].place, values, any(row.starts for row in fresh))

        return self._completed(rows())

    def _reader(self, end: Endpoint) -> Callable[[], Iterator[Row]]:
        spec, port = self._specs[end], self._sampled[end].port
        wanted = replace(Wanted.of(end.node, port), semantics=spec.labels, role="sample")
        return lambda: read_rows(Recording(str(spec.samples), spec.reading, spec.where), [wanted])

    def generated(self, count: int) -> Iterator[Row]:
        starts = (index % _GENERATED_EPISODE == 0 for index in range(count))
        return self._completed(Row(f"generated tick {index}", {}, each) for index, each in enumerate(starts))

    def _completed(self, rows: Iterator[Row]) -> Iterator[Row]:
        noise = NoiseSource({end: feed.port for end, feed in self._outer.items()}, self.supply.seed % 2**64)
        for index, row in enumerate(rows):
            values, sizes = dict(row.values), dict[str, int]()
            for end, feed in self._outer.items():
                if feed.port.dynamic and str(end) in values:
                    sizes |= sizes_of([feed.port], {end.port: values[str(end)]})
            for end, feed in self._outer.items():
                if (key := str(end)) not in values:
                    values[key] = noise.draw(key, values) if key in noise.ports else _generate(feed, index, sizes)
            yield replace(row, values=values)


def _generate(feed: Feed, index: int, sizes: Mapping[str, int]) -> Array:
    """Near the values that the trace saw, if they are real ones, and never the same twice."""
    if feed.port.dynamic and sizes:
        return feed.sized(index, sizes)
    if not feed.known:
        return feed.ordinary(index)
    return replace(feed, known=[feed.known[index % len(feed.known)]]).probe(index * len(SCALES))


def _again_and_again(read: Callable[[], Iterator[Row]]) -> Iterator[tuple[Row, bool]]:
    """Each row, and whether it comes for the first time."""
    yield from ((row, True) for row in read())
    kept = list(itertools.islice(read(), _KEPT_ROWS + 1))
    while True:
        yield from ((row, False) for row in (kept if len(kept) <= _KEPT_ROWS else read()))
