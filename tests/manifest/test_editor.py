"""The schema, as the real yaml-language-server uses it."""

import json
import os
import queue
import shutil
import subprocess
import textwrap
import threading

import pytest

from leapp_build.manifest.schema import schema_text

SERVER = os.environ.get("LEAPP_YAML_LANGUAGE_SERVER") or shutil.which("yaml-language-server")
# With both stores off, the server reads only the schema that a file names.
SETTINGS = {"yaml": {"schemaStore": {"enable": False}, "kubernetesCRDStore": {"enable": False, "url": ""}}}
CURSOR = "‸"

pytestmark = pytest.mark.skipif(not SERVER, reason="needs yaml-language-server from npm")


class Editor:
    def __init__(self, folder, process):
        self.folder, self.process = folder, process
        self.inbox, self.count, self.diagnostics = queue.Queue(), 0, {}
        self.listener = threading.Thread(target=self.listen, daemon=True)
        self.listener.start()
        capabilities = {"workspace": {"configuration": True}}
        self.ask("initialize", {"processId": os.getpid(), "rootUri": folder.as_uri(), "capabilities": capabilities})
        self.send(method="initialized", params={})
        self.wait(lambda message: message.get("method") == "workspace/configuration")

    def listen(self):
        while header := self.process.stdout.readline():
            while self.process.stdout.readline().strip():
                pass
            self.inbox.put(json.loads(self.process.stdout.read(int(header.split(b":")[1]))))

    def send(self, **message):
        body = json.dumps({"jsonrpc": "2.0", **message}).encode()
        self.process.stdin.write(b"Content-Length: %d\r\n\r\n%b" % (len(body), body))
        self.process.stdin.flush()

    def wait(self, done):
        while True:
            message = self.inbox.get(timeout=120)
            if message.get("method") == "workspace/configuration":
                sections = [item["section"] for item in message["params"]["items"]]
                self.send(id=message["id"], result=[SETTINGS.get(each, {}) for each in sections])
            elif message.get("method") == "textDocument/publishDiagnostics":
                self.diagnostics[message["params"]["uri"]] = message["params"]["diagnostics"]
            elif "method" in message and "id" in message:
                self.send(id=message["id"], result=None)
            if done(message):
                return message

    def ask(self, method, params):
        self.count += 1
        self.send(id=self.count, method=method, params=params)
        return self.wait(lambda message: "method" not in message and message["id"] == self.count)["result"]

    def open(self, text):
        self.count += 1
        text = "# yaml-language-server: $schema=leapp.schema.json\nversion: 1\n" + textwrap.dedent(text).lstrip("\n")
        uri = (self.folder / f"{self.count}.yaml").as_uri()
        document = {"uri": uri, "languageId": "yaml", "version": 1, "text": text.replace(CURSOR, "")}
        self.send(method="textDocument/didOpen", params={"textDocument": document})
        lines = text.partition(CURSOR)[0].split("\n")
        return {"textDocument": {"uri": uri}, "position": {"line": len(lines) - 1, "character": len(lines[-1])}}

    def completions(self, text):
        return {item["label"] for item in self.ask("textDocument/completion", self.open(text))["items"]}

    def problems(self, text):
        uri = self.open(text)["textDocument"]["uri"]
        self.wait(lambda _: uri in self.diagnostics)
        return [(each["range"]["start"]["line"] + 1, each["message"]) for each in self.diagnostics[uri]]


@pytest.fixture(scope="module")
def editor(tmp_path_factory):
    folder = tmp_path_factory.mktemp("editor")
    (folder / "leapp.schema.json").write_text(schema_text(), encoding="utf-8")
    with subprocess.Popen([SERVER, "--stdio"], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        try:
            yield (editor := Editor(folder, process))
        finally:
            process.kill()
        editor.listener.join()


def in_node(*lines, pipeline="", defaults=""):
    head = f"defaults: {{{defaults}}}\npipelines:\n  p:\n    {pipeline}\n    nodes:\n      n:\n"
    return head + "".join(f"        {line}\n" for line in lines)


def test_keys_and_values_complete(editor):
    assert {"module", "weights", "inputs", "backend"} <= editor.completions(in_node("entry: m:f", CURSOR))
    assert {"onnx", "jit-trace", "pt2"} <= editor.completions(in_node(f"backend: {CURSOR}"))
    assert "state/joint/position" in editor.completions(in_node("inputs:", "  x:", f"    kind: {CURSOR}"))
    assert "bfloat16" in editor.completions(in_node("inputs:", "  x:", f"    dtype: {CURSOR}"))


@pytest.mark.parametrize(
    ("own", "wider", "offered", "withheld"),
    [
        ("backend: onnx", {}, {"opset_version", "optimize"}, {"strict", "prescript", "model_path"}),
        ("backend: null", {}, {"model_path"}, {"opset_version"}),
        ("backend: pt2", {"defaults": "backend: onnx"}, {"strict"}, {"opset_version"}),
        ("entry: m:f", {"pipeline": "backend: onnx-torchscript"}, {"prescript"}, {"optimize"}),
        ("entry: m:f", {"defaults": "backend: pt2"}, {"strict"}, {"opset_version"}),
        ("deps: []", {"defaults": "backend: pt2", "pipeline": "entry: m:f"}, {"strict", "opset_version"}, set()),
    ],
)
def test_backend_params_complete_by_backend(editor, own, wider, offered, withheld):
    labels = editor.completions(in_node(own, "backend_params:", f"  {CURSOR}", **wider))
    assert offered <= labels
    assert not withheld & labels


def test_hover_explains_a_key(editor):
    def hover(*lines):
        return editor.ask("textDocument/hover", editor.open(in_node(*lines)))["contents"]["value"]

    assert "on the next tick" in hover("inputs:", f"  x: {{feed{CURSOR}back: a/b}}")
    assert "opset" in hover("backend: onnx", "backend_params:", f"  opset{CURSOR}_version: 17")


def test_mistakes_are_marked(editor):
    lines = ("wieghts: a.pt", "backend: jit", "backend_params: {opset_version: 17}", "inputs: {x: {shape: wide}}")
    found = dict(editor.problems(in_node(*lines)))
    assert sorted(found) == [9, 11, 12]
    assert "wieghts" in found[9]
    assert "opset_version" in found[11]
    assert "Expected a list" in found[12]


def test_what_the_loader_accepts_is_not_marked(editor):
    lines = (
        "entry: m:f",
        "backend: ONNX",
        "backend_params: {opset_version: '${opset}'}",
        "target: {onnxruntime: 1.20}",
        "inputs: {x: {shape: ['${n}'], dtype: Float32, kind: my/own, element_names: [on, no, 010]}}",
        "dynamic_axes: {x: {0: batch}}",
        "outputs: {y: }",
    )
    assert editor.problems(in_node(*lines, defaults="validation: {atol: 1e-5}, target: isaac-ros")) == []
