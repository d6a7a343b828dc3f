import json

import pytest

from leapp_build.cli.main import main
from leapp_build.runtime.checksums import file_digests
from tests.runtime.bundles import controller, edit, write_sums


@pytest.fixture
def spec(tmp_path):
    return controller(tmp_path / "walk", side_file="policy.onnx.data")


@pytest.fixture
def verify(capsys):
    def run(*arguments):
        status = main(["verify", *map(str, arguments), "--json"])
        report = json.loads(capsys.readouterr().out)
        assert status == (0 if report["ok"] else 1)
        return report

    return run


def test_a_whole_bundle_passes(spec, verify):
    report = verify(spec.parent, "--rtol", 0, "--atol", 0, "--provider", "CPUExecutionProvider")
    assert (report["ok"], report["files"], report["ticks"], report["warnings"]) == (True, 7, 4, [])


def test_every_changed_or_missing_file_fails_once(spec, verify):
    for path in sorted(spec.parent.iterdir()):
        content = path.read_bytes()
        path.write_bytes(content + b"#")
        (error,) = verify(spec)["errors"]
        assert path.name in error or "not a checksum line" in error
        if path != spec:
            path.unlink()
            (error,) = verify(spec)["errors"]
            assert f"{path.name} is missing" in error
        path.write_bytes(content)
    spec.with_name("SHA256SUMS").write_bytes(b"")
    assert "does not list" in verify(spec)["errors"][0]


def test_outputs_that_moved_fail_unless_the_tolerance_allows(tmp_path, verify):
    spec, other = controller(tmp_path / "walk"), controller(tmp_path / "other", gain=2.01)
    model = spec.with_name("policy.onnx")
    model.write_bytes(other.with_name(model.name).read_bytes())
    edit(spec, lambda data: data["models"]["policy"]["parameters"].update(sha256sum=file_digests(model, "sha256")[0]))
    write_sums(spec.parent)
    assert "`actuate/target` on reference tick 0 is off by 0.015" in verify(spec)["errors"][0]
    assert verify(spec, "--rtol", 0.1)["ok"]
    assert main(["verify", str(spec), "--rtol", "nan"]) == 2


def test_says_what_a_bundle_from_nvidias_leapp_cannot_show(spec, verify):
    def as_nvidias(data):
        data["system information"] = {"leapp config version": "1.3"}
        del data["models"]["policy"]["parameters"]["side_files"]

    edit(spec, as_nvidias).with_name("SHA256SUMS").unlink()
    report = verify(spec)
    assert (report["ok"], report["files"], report["ticks"]) == (True, 3, 0)
    assert "walk_initial_values.safetensors, policy.onnx.data" in report["warnings"][0]
    assert "no reference ticks" in report["warnings"][1]
    edit(spec, lambda data: data["models"]["actuate"]["parameters"].update(model_path=None))
    assert "nothing was run" in verify(spec)["warnings"][1]


def test_bench_times_each_node_against_the_frequency(spec, capsys):
    assert main(["bench", str(spec), "--ticks", "30", "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert (report["ticks"], report["frequency"], list(report["nodes"])) == (30, 50, ["observe", "policy", "actuate"])
    assert 0 < report["tick"]["p50_us"] <= report["tick"]["p99_us"] <= report["tick"]["max_us"]
    edit(spec, lambda data: data["pipeline"]["configs"].update(frequency=10**9))
    assert main(["bench", str(spec), "--ticks", "30"]) == 0
    assert "30 of 30 ticks ran over" in capsys.readouterr().out
