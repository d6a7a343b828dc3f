import onnx
import onnxruntime
import pytest

from leapp_build.backends.base import ExportJob
from leapp_build.backends.onnx.options import Options, newest_opset, release
from leapp_build.errors import ExportError
from leapp_build.ir.graph import Graph
from leapp_build.ir.target import Target


def loads(opset):
    text = f'<ir_version: 8, opset_import: ["" : {opset}]> g (float x) => (float y) {{ y = Identity(x) }}'
    try:
        onnxruntime.InferenceSession(onnx.parser.parse_model(text).SerializeToString())
    except Exception:
        return False
    return True


def opset_for(runtime, asked):
    job = ExportJob(Graph((), (), (), (), ()), {"opset_version": asked}, Target(onnxruntime=runtime))
    return Options.of(job).opset_version


def test_the_installed_runtime_as_a_target_takes_every_opset_that_it_reads():
    assert newest_opset(release(onnxruntime.__version__)) >= max(filter(loads, range(13, 40)))


def test_a_target_is_held_to_its_own_newest_opset():
    assert (opset_for("1.25", 26), opset_for("1.32", 28), opset_for("1.99", 28)) == (26, 28, 28)
    with pytest.raises(ExportError, match="reads opsets up to 26"):
        opset_for("1.31", 27)


def test_a_release_that_we_do_not_know_is_judged_by_the_installed_one(monkeypatch):
    monkeypatch.setattr(onnxruntime, "__version__", "1.50.0")
    monkeypatch.setattr(onnx.defs, "onnx_opset_version", lambda: 35)
    assert (newest_opset((1, 49)), newest_opset((1, 50))) == (28, 35)
