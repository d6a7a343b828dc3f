import json
import re
import subprocess
import sys

import pytest
import yaml
from jsonschema import Draft7Validator

from leapp_build.ir.port import DTYPES
from leapp_build.manifest import limits
from leapp_build.manifest.load import load_manifest
from leapp_build.manifest.schema import SCHEMA_FILE, schema_text
from tools import manifest_docs

SCHEMA = json.loads(SCHEMA_FILE.read_bytes())
PAGE = manifest_docs.PAGE.read_text(encoding="utf-8")
PLUG_IN = """
from leapp_build.backends.base import Backend

class Chip(Backend):
    name = "chip"
    params = {"cores": {"type": "integer", "description": "How many."}}

    def bind(self, *args): ...
"""


def keys(schema):
    """Each key that a mapping names, with its schema."""
    for key, inner in schema.get("properties", {}).items():
        yield key, SCHEMA["definitions"][inner["$ref"].rpartition("/")[2]] if "$ref" in inner else inner
        yield from keys(inner)


def test_the_schema_file_and_the_reference_are_current():
    advice = "run `python tools/manifest_docs.py`"
    assert SCHEMA_FILE.read_text(encoding="utf-8") == schema_text(manifest_docs.BUILT_IN), advice
    assert manifest_docs.page() == PAGE, advice


def test_every_key_is_described_and_its_examples_pass():
    Draft7Validator.check_schema(SCHEMA)
    assert SCHEMA["definitions"]["dtype"]["anyOf"][0]["enum"] == list(DTYPES)
    written = [inner for name, inner in SCHEMA["definitions"].items() if ":" not in name]
    for key, inner in (each for mapping in (SCHEMA, *written) for each in keys(mapping)):
        assert inner["description"], key
        assert inner.keys() & {"default", "examples", "enum", "anyOf"}, key
        for example in [*inner.get("examples", ()), *([inner["default"]] if "default" in inner else ())]:
            Draft7Validator({**inner, "definitions": SCHEMA["definitions"]}).validate(example)


def test_the_reference_states_the_limits():
    for name in ("DEPTH", "VALUES", "NODES", "COMBINATIONS", "NAME_BYTES", "SAMPLE_ELEMENTS", "RUN_ELEMENTS"):
        assert f"| {getattr(limits, name):,}" in PAGE


@pytest.mark.parametrize(
    ("text", "names"),
    list(
        zip(
            re.findall(r"```yaml\n(.*?)```", PAGE, re.DOTALL),
            ["annotated declared", "walk-g1-500 walk-g1-1500 walk-h1-500 walk-h1-1500"],
            strict=True,
        )
    ),
    ids=["overview", "matrix"],
)
def test_the_examples_of_the_reference_suit_the_loader_and_the_editor(tmp_path, text, names):
    (tmp_path / "leapp.yaml").write_text(text, encoding="utf-8")
    assert list(load_manifest(tmp_path / "leapp.yaml").pipelines) == names.split()
    Draft7Validator(SCHEMA).validate(yaml.safe_load(text))


def test_a_plug_in_reaches_the_schema_and_the_loader_and_a_broken_one_does_no_harm(tmp_path):
    (tmp_path / "chip.py").write_text(PLUG_IN, encoding="utf-8")
    info = tmp_path / "chip-1.0.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: chip\nVersion: 1.0\n", encoding="utf-8")
    points = "[leapp_build.backends]\nchip = chip:Chip\nbroken = missing:Backend\n"
    (info / "entry_points.txt").write_text(points, encoding="utf-8")
    text = "{version: 1, pipelines: {p: {entry: 'm:f', backend: chip, backend_params: {cores: 2}}}}"
    (tmp_path / "leapp.yaml").write_text(text, encoding="utf-8")

    def leapp(command):
        code = "import sys; from leapp_build.cli.main import main; sys.exit(main())"
        return subprocess.check_output([sys.executable, "-c", code, command], cwd=tmp_path)

    leapp("check")
    printed = Draft7Validator(json.loads(leapp("schema")))
    assert printed.is_valid(yaml.safe_load(text))
    assert not printed.is_valid(yaml.safe_load(text.replace("cores", "strict")))
    assert not Draft7Validator(SCHEMA).is_valid(yaml.safe_load(text))
