import json

import pytest

from leapp_build.cli.main import main
from tests.runtime.bundles import controller, edit, identity, port


@pytest.fixture
def old(tmp_path):
    return controller(tmp_path / "old")


@pytest.fixture
def diff(capsys):
    def run(*paths):
        status = main(["diff", *map(str, paths), "--json", "--exit-code"])
        report = json.loads(capsys.readouterr().out)
        assert status == report["differs"]
        return report

    return run


def test_equal_bundles_do_not_differ(old, diff, tmp_path):
    report = diff(old, controller(tmp_path / "new").parent)
    assert (report["differs"], report["ticks"], report["notes"]) == (False, 4, [])


@pytest.mark.parametrize("side_file", [None, "policy.onnx.data"])
def test_new_weights_move_the_outputs(old, diff, tmp_path, side_file):
    report = diff(old, controller(tmp_path / "new", gain=0.0, start=1.0, side_file=side_file))
    assert report["interface"] == report["graph"] == []
    moved = {each["name"]: each["max_difference"] for each in report["weights"]}
    assert moved == {"gain": 2, "initial value of total_in": 0.5}
    assert report["outputs"][0] == {"output": "actuate/target", "max_difference": 137, "max_magnitude": 137}


def test_operators_and_joint_order_are_named(old, tmp_path, capsys):
    assert main(["diff", str(old), str(controller(tmp_path / "new", op="Div", joints=("knee", "hip")))]) == 0
    text = capsys.readouterr().out
    assert "hip and knee are swapped" in text and "(+1 Div, -1 Mul)" in text and "Weights: same" in text
    assert "actuate/target moved by up to" in text


def test_says_what_it_could_not_compare(old, diff, tmp_path):
    report = diff(old, identity(tmp_path / "other", port("x", 2))[0])
    assert "node policy was removed" in report["graph"] and "outputs were not compared" in report["notes"][0]

    new = controller(tmp_path / "new", gain=3.0)
    edit(old, lambda data: data.pop("system information"))
    assert "random inputs" in diff(old, new)["notes"][0]
    new.with_name("policy.onnx").unlink()
    report = diff(old, new)
    assert report["graph"] == ["policy: the model's checksum changed"] and "only the specs" in report["notes"][0]


def test_a_damaged_bundle_is_an_error(old, tmp_path, capsys):
    new = controller(tmp_path / "new")
    new.with_name("policy.onnx").write_bytes(b"")
    assert main(["diff", str(old), str(new)]) == 1
    assert "checksum" in capsys.readouterr().err
