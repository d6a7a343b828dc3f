"""Writes ROS 2 bags, as a robot's recorder would."""

import numpy as np
from rosbags.rosbag2 import StoragePlugin, Writer
from rosbags.typesys import Stores, get_typestore

STORE = get_typestore(Stores.ROS2_JAZZY)
START = 1_700_000_000 * 10**9


def message(kind, **fields):
    return STORE.types[kind.replace("/", "/msg/")](**fields)


def header():
    return message("std_msgs/Header", stamp=message("builtin_interfaces/Time", sec=0, nanosec=0), frame_id="")


def joints(names, position, velocity=()):
    arrays = {"position": position, "velocity": velocity, "effort": ()}
    arrays = {key: np.array(values, float) for key, values in arrays.items()}
    return message("sensor_msgs/JointState", header=header(), name=list(names), **arrays)


def floats(values):
    layout = message("std_msgs/MultiArrayLayout", dim=[], data_offset=0)
    return message("std_msgs/Float32MultiArray", layout=layout, data=np.array(values, "float32"))


def imu(w, x, y, z):
    still = message("geometry_msgs/Vector3", x=0.0, y=0.0, z=0.0)
    fields = {"orientation": message("geometry_msgs/Quaternion", x=x, y=y, z=z, w=w)}
    fields |= {"angular_velocity": still, "linear_acceleration": still}
    return message("sensor_msgs/Imu", header=header(), **fields, **{f"{key}_covariance": np.zeros(9) for key in fields})


def write_bag(folder, entries, storage=StoragePlugin.MCAP):
    """Each entry is the seconds, a topic and a message. Returns the bag's one file."""
    connections = {}
    with Writer(folder, version=9, storage_plugin=storage) as writer:
        for seconds, topic, content in sorted(entries, key=lambda entry: entry[0]):
            kind = content.__msgtype__
            if topic not in connections:
                connections[topic] = writer.add_connection(topic, kind, typestore=STORE)
            writer.write(connections[topic], START + round(seconds * 1e9), STORE.serialize_cdr(content, kind))
    return next(path for path in folder.iterdir() if path.suffix != ".yaml")
