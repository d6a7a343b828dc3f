# yaml-language-server: $schema=schemas/leapp.schema.json
# The examples. `leapp build` writes a bundle for each to build/.
version: 1

defaults:
  backend: onnx

pipelines:
  # Annotated code, sensors to action in one node.
  reach:
    entry: examples/reach.py:run
    frequency: 100

  # Annotated code with three nodes, recurrent state and a feedback edge.
  balance:
    entry: examples/balance.py:run
    args: {ticks: 4}
    frequency: 50

  # Plain functions with no annotations, around a model that was exported elsewhere.
  gripper:
    frequency: 30
    nodes:
      sense:
        entry: examples/gripper/steps.py:sense
        inputs:
          pad_forces: {shape: [2], range: [0, 40], element_names: [left, right]}
          opening: {shape: [1], range: [0, 0.08], kind: state/joint/position, element_names: [finger]}
        state:
          filtered: {shape: [2]}
        outputs: [features, filtered]
      slip:
        backend: none
        backend_params: {model_path: examples/gripper/slip.onnx, copy_original_model: true}
        inputs:
          features: {from: sense/features}
        outputs:
          risk: {shape: [1, 1]}
      squeeze:
        entry: examples/gripper/steps.py:squeeze
        inputs:
          risk: {from: slip/risk}
        outputs:
          effort: {kind: target/joint/effort, element_names: [finger]}
