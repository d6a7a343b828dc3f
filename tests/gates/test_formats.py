"""Every format of a recording gives the same rows, and says where it cannot."""

import io
import json
import tracemalloc

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image
from rosbags.rosbag2 import StoragePlugin

from leapp_build.errors import RecordingError
from leapp_build.ir.recording import Reading, Recording
from leapp_build.recordings.columns import Wanted
from leapp_build.recordings.read import read_rows
from tests.gates.bags import floats, header, imu, joints, message, write_bag

NAMES, LOGGED = ["hip", "knee", "ankle"], ["ankle", "hip", "knee"]
Q = Wanted("n/q", (1, 3), "float32", semantics={"element_names": [NAMES], "kind": "state/joint/position"})
VALUES = np.arange(300.0).reshape(100, 3) / 4
STORED = VALUES[:, [2, 0, 1]]


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def rows(path, wanted=(Q,), **reading):
    return list(read_rows(Recording(str(path), Reading(**reading)), wanted))


def values(path, wanted=Q, **reading):
    return np.stack([row.values[wanted.key] for row in rows(path, [wanted], **reading)]).squeeze()


def npz(folder):
    np.savez_compressed("log.npz", q=STORED, joint_names=LOGGED, other=np.zeros(7))
    return "log.npz"


def hdf5(folder):
    with h5py.File("log.h5", "w") as file:
        for number, part in ((10, STORED[60:]), (2, STORED[:60])):
            file.create_dataset(f"data/demo_{number}/obs/q", data=part).attrs["names"] = LOGGED
    return "log.h5"


def lerobot(folder):
    (folder / "set/meta").mkdir(parents=True)
    (folder / "set/data/chunk-000").mkdir(parents=True)
    feature = {"shape": [3], "names": {"motors": [f"{name}.pos" for name in LOGGED]}}
    (folder / "set/meta/info.json").write_text(json.dumps({"features": {"observation.q": feature}}))
    table = {"observation.q": STORED.tolist(), "episode_index": [0] * 60 + [1] * 40}
    pq.write_table(pa.table(table), "set/data/chunk-000/file-000.parquet", row_group_size=16)
    return "set"


def csv(folder):
    for name, part in (("run_2.csv", STORED[:60]), ("run_10.csv", STORED[60:])):
        np.savetxt(name, part, delimiter=",", header=",".join(f"q.{each}" for each in LOGGED))
    return "run_*.csv"


def mcap(folder, storage=StoragePlugin.MCAP):
    return write_bag(
        folder / "bag", [(i / 50, "/joint_states", joints(LOGGED, q)) for i, q in enumerate(STORED)], storage
    )


def sqlite(folder):
    return mcap(folder, StoragePlugin.SQLITE3).parent


@pytest.mark.parametrize(
    ("write", "starts"), [(npz, [0]), (mcap, [0]), (sqlite, [0]), *((f, [0, 60]) for f in (hdf5, lerobot, csv))]
)
def test_every_row_comes_in_order_with_joints_by_name(tmp_path, write, starts):
    path = write(tmp_path)
    np.testing.assert_array_equal(values(path), VALUES)
    np.testing.assert_array_equal(values(path, by_position=True), STORED)
    assert [index for index, row in enumerate(rows(path)) if row.starts] == starts
    assert len(rows(path, rows=5)) == (10 if write is csv else 5)
    with pytest.raises(RecordingError, match="has no `toe` for `n/q`"):
        values(path, Wanted("n/q", (3,), "float32", semantics={**Q.semantics, "element_names": ["hip", "knee", "toe"]}))
    with pytest.raises(RecordingError, match="has no column `speed`"):
        values(path, Wanted("n/speed", (3,), "float32"))


@pytest.mark.parametrize(
    "text",
    [
        "q_0,q_1,q_2\n1.5,2,-3\n4,5,6\n",
        "\ufeffq[0], q[1], q[2]\r\n1.5, 2, -3\r\n\r\n4, 5, 6\r\n,,\r\n",
        "Run 3 of the walker\n\ntime;hip;ankle;knee\n0;1,5;\N{MINUS SIGN}3;2\n0,02;4;6;5\n",
        "note\tknee_q\thip_q\tankle_q\nok\t2\t1.5\t-3\nok\t5\t4\t6\n",
        ',q\n0,"[1.5, 2, -3]"\n1,"[4. 5. 6.]"\n',
        "t,q0,q1,q2\ns,rad,rad,rad\n#N/A,1.5,2,-3\n# a remark\n1,4,5,6\n",
        "# q0 q1 q2\n1.5e0  2 -3\n4 5 6\n",
    ],
)
def test_csv_as_people_save_it(tmp_path, text):
    (tmp_path / "log.csv").write_bytes(text.encode())
    assert values("log.csv").tolist() == [[1.5, 2, -3], [4, 5, 6]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("q0,q1,q2\n1,2,3\n1,,3\n", r"gap at row 1 \(line 3\) of log.csv: `q1` has no value"),
        ("q0,q1,q2\n1,2,3\n1,2,3\n1,2", r"row 2 \(line 4\) of log.csv has 2 cells"),
        ("q0,q1,q2\n1,2,3\n1,two,3\n", r"`q1` is `two` in row 1 \(line 3\)"),
        ("q0,q1,q2\n1,(2),3\n", r"`q1` is `\(2\)`"),
        ("q0,q1\n1,2\n", r"has the shape \[2\] in row 0 \(line 2\) of log.csv, and `n/q` takes \[1, 3\]"),
        ("t,q0,q1,q2\n" + "".join(f"{t},1,2,3\n" for t in (0, 1, 2, 3, 4, 9)), "gap before row 5 .* from 4 to 9"),
        ("q0,q1,q2\n", "no rows"),
        ("q0,q1,q2,\N{DEGREE SIGN}\n1,2,3,4\n".encode("utf-16"), "not UTF-8"),
    ],
)
def test_a_bad_csv_is_named_with_its_row(tmp_path, text, message):
    (tmp_path / "log.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    with pytest.raises(RecordingError, match=message):
        values("log.csv")


def test_bad_columns_of_other_formats(tmp_path):
    pq.write_table(pa.table({"q": [[1.0, 2, 3], [1, 2]]}), "short.parquet")
    pq.write_table(pa.table({"q": [[1.0, 2, 3], [1, 2, 3], None]}), "null.parquet")
    np.savez("uneven.npz", q=VALUES, v=VALUES[:70])
    cut = mcap(tmp_path)
    cut.write_bytes(cut.read_bytes()[:-500])
    for path, text in {
        "short.parquet": r"shape \[2\] in row 1 of short.parquet",
        "null.parquet": "gap at row 2 of null.parquet",
        cut: "cannot read .*mcap",
        "logs/*.mcap": "no file matches",
    }.items():
        with pytest.raises(RecordingError, match=text):
            values(path)
    with pytest.raises(RecordingError, match=r"`v` ends before row 70 of uneven\.npz"):
        rows("uneven.npz", [Q, Wanted("n/v", (3,), "float32")])


def test_topics_are_sampled_at_the_frequency(tmp_path):
    fast = [(i / 500, "/joint_states", joints(NAMES[:2], [i, i])) for i in range(1000)]
    shared = [(i / 100, "/joint_states", joints(NAMES[2:], [i])) for i in range(200)]
    slow = [(i / 10, "/imu", imu(float(i), 1.0, 2.0, 3.0)) for i in range(20)]
    path = write_bag(tmp_path / "bag", [*fast, *shared, *slow, (0, "/command", floats([7, 8]))])
    turned = {"kind": "state/body/rotation", "element_names": ["qw", "qx", "qy", "qz"]}
    wanted = [Q, Wanted("n/pose", (4,), "float32", semantics=turned), Wanted("n/command", (2,), "float32")]
    found = [[each.ravel().tolist() for each in row.values.values()] for row in rows(path, wanted, frequency=50)]
    assert found == [[[10 * i, 10 * i, 2 * i], [i // 5, 1, 2, 3], [7, 8]] for i in range(100)]

    with pytest.raises(RecordingError, match="no `frequency`"):
        rows(path, wanted)
    bare = Wanted("n/pose", (4,), "float32")
    with pytest.raises(RecordingError, match=r"is ordered x, y, z, w, and `n/pose` does not say"):
        rows(path, [bare], ports={"pose": "/imu.orientation"})
    assert values(path, bare, ports={"pose": [f"/imu.orientation.{each}" for each in "wzyx"]})[5].tolist() == [
        5,
        3,
        2,
        1,
    ]


def test_jitter_loses_no_message_and_silence_is_a_gap(tmp_path):
    times = np.arange(100) / 50 + np.random.default_rng(0).uniform(0, 0.005, 100)
    entries = [(time, "/q", joints(NAMES, q)) for time, q in zip(times, VALUES, strict=True)]
    np.testing.assert_array_equal(values(write_bag(tmp_path / "whole", entries), frequency=50), VALUES)
    path = write_bag(tmp_path / "holed", entries[:70] + entries[80:])
    with pytest.raises(RecordingError, match=r"gap at row 70 \(1\.\d+ s\) of .*`/q` is silent for 0\.2"):
        values(path, frequency=50)
    with pytest.raises(RecordingError, match="gap at row 37"):
        values(path, frequency=25)
    assert len(values(path, frequency=50, max_gap=0.5)) == 90
    path = write_bag(tmp_path / "ended", entries[:70] + [(i / 10, "/v", floats([i])) for i in range(20)])
    with pytest.raises(RecordingError, match="`/q` is silent from there on"):
        rows(path, [Q, Wanted("n/v", (1,), "float32")], frequency=50)


def test_pictures_take_the_ports_layout(tmp_path):
    picture, encoded = np.arange(24, dtype="uint8").reshape(2, 4, 3), io.BytesIO()
    Image.fromarray(picture).save(encoded, "png")
    pq.write_table(pa.table({"camera": [{"bytes": encoded.getvalue(), "path": None}] * 4}), "log.parquet")
    sizes = {"height": 2, "width": 4, "step": 12, "is_bigendian": 0}
    image = message("sensor_msgs/Image", header=header(), encoding="bgr8", data=picture[..., ::-1].ravel(), **sizes)
    for path in ("log.parquet", write_bag(tmp_path / "bag", [(i, "/camera", image) for i in range(4)])):
        np.testing.assert_array_equal(values(path, Wanted("n/camera", (2, 4, 3), "uint8"))[0], picture)
        scaled = values(path, Wanted("n/camera", (1, 3, 2, 4), "float32"))[0]
        np.testing.assert_allclose(255 * scaled, picture.transpose(2, 0, 1), rtol=1e-6)


def test_memory_does_not_grow_with_the_file():
    frames = np.zeros((400, 65536), "float32")
    np.savez_compressed("log.npz", frame=frames)
    with h5py.File("log.h5", "w") as file:
        file.create_dataset("frame", frames.shape, "float32")
    for path in ("log.npz", "log.h5"):
        tracemalloc.start()
        count = sum(1 for _ in read_rows(Recording(path), [Wanted("n/frame", (65536,), "float32")]))
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert (count, peak < frames.nbytes / 4) == (400, True)
