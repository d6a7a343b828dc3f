"""Files as people save them give the clean file's result."""

from pathlib import Path

import pytest

from leapp_build.errors import ManifestError
from leapp_build.manifest.load import load_manifest

ROOT = Path(__file__).parents[2]
CLEAN = """version: 1
defaults: {backend: none, validation: {atol: 0.00001}, target: {onnxruntime: "1.20"}}
pipelines:
  läufer:
    link: true
    nodes:
      腿:
        module: "gait:Policy"
        args: {checkpoint: "my logs/model.pt", rate: 0.001, activation: null}
        weights: "my logs/model.pt"
        inputs:
          "on": {shape: [4], dtype: float32, element_names: ["on", "no", "010", "1e3"]}
          b: {shape: [4], dtype: float32}
        outputs: [y]
"""
ENCODINGS = {
    "utf-8-sig": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.encode("utf-16"),
    "utf-16-be": lambda text: ("\ufeff" + text).encode("utf-16-be"),
    "utf-16 without a BOM": lambda text: text.encode("utf-16-le"),
    "utf-32": lambda text: text.encode("utf-32"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "document markers": lambda text: f"---\n{text}...\n".encode(),
    "trailing blanks": lambda text: text.replace("\n", " \n").rstrip().encode(),
}


def read(folder, content):
    (folder / "leapp.yaml").write_bytes(content)
    return load_manifest(folder / "leapp.yaml")


@pytest.mark.parametrize("encode", ENCODINGS.values(), ids=ENCODINGS)
def test_encodings_and_line_ends(tmp_path, encode):
    ours = [ROOT / "leapp.yaml", *ROOT.glob("examples/**/leapp.yaml")]
    for text in [CLEAN, *(path.read_text(encoding="utf-8") for path in ours)]:
        assert read(tmp_path, encode(text)) == read(tmp_path, text.encode())


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ('"', ""),
        ("0.00001", "1e-5"),
        ("0.00001", "'1.0E-5'"),
        ("0.001", "1e-3"),
        ("backend: none", "backend: None"),
        ("backend: none", "backend: null"),
        ("backend: none", "backend: NONE"),
        ("activation: null", "activation: None"),
        ("float32", "Float32"),
        ("true", "Yes"),
        ("[4]", "[4.0]"),
        ("version: 1", "version: 1.0"),
        ('"my logs/model.pt"', "my logs\\model.pt"),
        ('"my logs/model.pt"', "~/my logs/model.pt"),
        ("    link: true\n", "    link: true\n    configs:\n    validation:\n"),
        ("b: {shape: [4], dtype: float32}", "b: {<<: [{shape: [4]}, {shape: [9], dtype: int8}], dtype: float32}"),
    ],
)
def test_spellings(tmp_path, monkeypatch, old, new):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "my logs").mkdir()
    (tmp_path / "my logs" / "model.pt").touch()
    assert read(tmp_path, CLEAN.replace(old, new).encode()) == read(tmp_path, CLEAN.encode())


def test_anchors_may_live_under_a_key_of_their_own(tmp_path):
    text = "x-port: &port {shape: [4], dtype: float32}\n" + CLEAN.replace("{shape: [4], dtype: float32}", "*port")
    assert read(tmp_path, text.encode()) == read(tmp_path, CLEAN.encode())


def test_an_argument_that_names_no_file_keeps_its_backslashes(load):
    recipe = load("pipelines: {p: {entry: 'm:f', args: ['joint\\d', ~/nothing, '\\.']}}").pipelines["p"].recipe
    assert recipe.args == ["joint\\d", "~/nothing", "\\."]


def test_a_legacy_encoding_is_named_with_its_line(tmp_path):
    with pytest.raises(ManifestError, match=r"leapp.yaml:4:4: the file is not UTF-8"):
        read(tmp_path, CLEAN.replace("腿", "leg").encode("cp1252"))
