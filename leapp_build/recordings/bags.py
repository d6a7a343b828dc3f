"""MCAP files and ROS bags, whose topics become rows by being sampled once a tick."""

from __future__ import annotations

import contextlib
import functools
import itertools
import math
import pathlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from leapp_build.errors import RecordingError
from leapp_build.ir.recording import Reading
from leapp_build.recordings.log import SURVEYED, Cells, Column, Log, optional, usual_interval
from leapp_build.recordings.messages import PICTURES, Path, element_names, follow, numeric_fields, pixels
from leapp_build.recordings.ticks import SECOND, Topic, sample_topics

_JOINTS, _IMU = "sensor_msgs/msg/JointState", "sensor_msgs/msg/Imu"
_FIELDS_OF_KINDS = {"rotation": "orientation", "torques": "effort"}


def read_bag(path: str) -> Iterator[Log]:
    readers, types = optional("rosbags.highlevel", "ros", path), optional("rosbags.typesys", "ros", path)
    place = pathlib.Path(path)
    for file in sorted(place.glob("*.db3")) if place.is_dir() else [place]:
        file.open("rb").close()  # A build does not see what SQLite reads.
    # Bags from before ROS 2 Iron hold no definitions.
    opener = functools.partial(readers.AnyReader, [place], default_typestore=types.get_typestore(types.Stores.LATEST))
    with opener() as reader:
        yield _Bag(path, reader, opener)


class _Bag(Log):
    """A column is a topic, or a topic and a field, such as `/imu.orientation.w`."""

    def __init__(self, path: str, reader: Any, opener: Callable[[], Any]) -> None:
        self._reader, self._opener, self._surveys = reader, opener, dict[str, list[tuple[int, Any]]]()
        definitions = reader.typestore.fielddefs
        self._types = {each.topic: each.msgtype for each in reader.connections if each.msgtype in definitions}
        self._fields = {
            ".".join([topic, *field]): (topic, field, parts)
            for topic, kind in self._types.items()
            for field, parts in numeric_fields(definitions, kind)
        }
        super().__init__(path, dict.fromkeys([*self._types, *self._fields]))

    def _messages(self, reader: Any, topic: str) -> Iterator[tuple[int, Any]]:
        for connection, time, data in reader.messages([each for each in reader.connections if each.topic == topic]):
            yield time, reader.deserialize(data, connection.msgtype)

    def _survey(self, topic: str) -> list[tuple[int, Any]]:
        if topic not in self._surveys:
            with contextlib.closing(self._messages(self._reader, topic)) as messages:  # type: ignore[type-var]
                first = itertools.islice(messages, SURVEYED)
                self._surveys[topic] = [
                    (time, None if self._types[topic] in PICTURES else each) for time, each in first
                ]
        if not self._surveys[topic]:
            raise RecordingError(f"the topic `{topic}` of {self.title} has no messages")
        return self._surveys[topic]

    def usual_column(self, kind: str) -> str | None:
        if "/joint/" in f"/{kind}":
            topics = [topic for topic, each in self._types.items() if each == _JOINTS]
            states = [topic for topic in topics if topic.endswith("joint_states")]
            is_state = not kind.startswith(("target/", "command/"))
            topics = (states or topics) if is_state else [topic for topic in topics if topic not in states]
        else:
            measured = kind.startswith("state/body/") and kind.endswith(
                ("rotation", "angular_velocity", "acceleration")
            )
            topics = [topic for topic, each in self._types.items() if each == _IMU and measured]
        return topics[0] if len(topics) == 1 else None

    def narrowed(self, column: str, port: str, kind: str) -> str:
        if column in self._fields:
            return column
        inner = {field[-1]: name for name, (topic, field, _) in self._fields.items() if topic == column}
        word = kind.rpartition("/")[2]
        if found := inner.get(_FIELDS_OF_KINDS.get(word, word)) or inner.get(f"{word}s") or inner.get(port):
            return found
        first = self._survey(column)[0][1]
        filled = [name for name in inner.values() if np.size(follow(first, self._fields[name][1]))]
        if len(filled) != 1:
            hint = f"name one of its fields, such as `{filled[0]}`" if filled else "name another topic"
            raise RecordingError(
                f"`{column}` of {self.title} has {len(filled)} fields that could give `{port}`", hint=hint
            )
        return filled[0]

    def describe(self, column: str) -> Column:
        topic, field, parts = self._fields[column]
        if self._types[topic] in PICTURES:
            return Column(form="picture")
        if len(parts) > 1:
            names = tuple(".".join(part[len(field) :]) for part in parts)
            is_quaternion = any(name.rpartition(".")[2] == "w" for name in names)
            return Column(names, "quaternion" if is_quaternion else "fields")
        named = (name for _, each in self._survey(topic) for name in element_names(each, field) if not parts)
        return Column(tuple(dict.fromkeys(named)))

    def rows(self, inputs: Sequence[str], outputs: Sequence[str], reading: Reading, latency: float) -> Iterator[Cells]:
        with contextlib.ExitStack() as stack:
            topics: dict[str, Topic] = {}
            for name in dict.fromkeys(self._fields[column][0] for column in (*inputs, *outputs)):
                survey = self._survey(name)
                columns = [column for column in dict.fromkeys([*inputs, *outputs]) if self._fields[column][0] == name]
                held = {each: _Held(*self._fields[each][1:], self.describe(each)) for each in columns}
                # A reader of its own, since an unindexed file is read from one position.
                messages = self._messages(stack.enter_context(self._opener()), name)
                stack.callback(messages.close)  # type: ignore[attr-defined]
                period = usual_interval([time for time, _ in survey])
                ready = max(each.complete_at(survey) for each in held.values())
                topics[name] = Topic(name, messages, held, period, ready, any(each in outputs for each in columns))
            yield from sample_topics([*topics.values()], self.title, reading, round(latency * SECOND))


class _Held:
    """A column's last value. Named elements are held one by one, since several nodes may share a topic."""

    def __init__(self, field: Path, parts: Sequence[Path], column: Column) -> None:
        self._field, self._parts, self._is_picture = field, parts, column.form == "picture"
        self._places: Mapping[str, int] = {} if parts else {name: at for at, name in enumerate(column.names)}
        self._values, self._times = np.zeros(len(self._places)), np.full(len(self._places), -math.inf)
        self._message: Any = None

    def complete_at(self, survey: Sequence[tuple[int, Any]]) -> int:
        seen: set[str] = set()
        for time, message in survey:
            seen.update(element_names(message, self._field))
            if seen >= self._places.keys():
                return time
        return survey[0][0]

    def update(self, time: int, message: Any) -> None:
        self._message = message
        if self._places:
            names, values = element_names(message, self._field) or [*self._places], follow(message, self._field)
            if values is not None and len(values) not in (0, len(names)):
                raise ValueError(f"it has {len(names)} names and {len(values)} values in `{'.'.join(self._field)}`")
            for name, value in zip(names, () if values is None else values, strict=False):
                if (at := self._places.get(name)) is not None:
                    self._values[at], self._times[at] = value, time

    def value(self, oldest: float) -> Any:
        """An element that no message since `oldest` has given is masked."""
        if self._places:
            stale = (self._times < oldest) | (self._times == -math.inf)
            return np.ma.array(self._values.copy(), mask=stale) if stale.any() else self._values.copy()
        if self._is_picture:
            return pixels(self._message)
        if len(self._parts) > 1:
            return [follow(self._message, part) for part in self._parts]
        return follow(self._message, self._parts[0] if self._parts else self._field)
