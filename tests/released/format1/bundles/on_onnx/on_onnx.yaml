models:
  observe:
    inputs:
    - name: position
      dtype: float32
      shape: [1, 2]
      type: tensor
    - name: last
      dtype: float32
      shape: [1, 2]
      type: tensor
    outputs:
    - name: obs
      dtype: float32
      shape: [1, 4]
      type: tensor
    parameters:
      model_path: observe.onnx
      md5sum: a0af378993176e6bb2dc3e18181c3dbb
      sha256sum: ec98089a274d2712b2827c25b4595e5761a37e7578d004e37dfe7b6585d5e092
      backend: onnx
      warp_segments: 0
      opset_version: 20
  policy:
    inputs:
    - name: obs
      dtype: float32
      shape: [1, 4]
      type: tensor
    - name: memory_in
      dtype: float32
      shape: [1, 2]
      type: tensor
    outputs:
    - name: action
      dtype: float32
      shape: [1, 2]
      type: tensor
      kind: target/joint/position
      element_names: [[shoulder, elbow]]
    - name: memory_out
      dtype: float32
      shape: [1, 2]
      type: tensor
    parameters:
      model_path: policy.onnx
      md5sum: "256a8bcac0957dc2ebb8ce286d54dada"
      sha256sum: aaad23fc0a6bdfebeebbf354a5e906348edf83cc74ad80e924bcfb0b161976d6
      backend: onnx
      warp_segments: 0
      opset_version: 20
  mirror:
    inputs:
    - name: points
      dtype: float32
      shape: [3, 2]
      type: tensor
      axes: [{variable: {symbol: count, min: 1, max: 8}}, null]
    outputs:
    - name: mirrored
      dtype: float32
      shape: [3, 2]
      type: tensor
      axes: [{variable: {symbol: count, min: 1, max: 8}}, null]
    parameters:
      model_path: mirror.onnx
      md5sum: "74db1e334ab232fd55248b891b4f7d26"
      sha256sum: "78008eef8363bae99d2ef5fbb122f40d30e89bbb016126f1f3346983bfba0086"
      backend: onnx
      warp_segments: 0
      opset_version: 20

pipeline:
  configs:
    frequency: 50
  data_flow:
    observe/obs: [policy/obs]
  feedback_flow:
    policy/action: [observe/last]
    policy/memory_out: [policy/memory_in]
  initial_values: on_onnx_initial_values.safetensors
  inputs:
    mirror: [points]
    observe: [position]
  outputs:
    mirror: [mirrored]
    policy: [action]

system information:
  cuda version: None
  exporter: leapp-build
  initial values sha256sum: "3558dcdf8540daf947d753ced7119aa7bfed03ac2917476811341e9be2424147"
  leapp config version: "1.5"
  leapp version: "0.1.0"
  os: Linux
  python version: "3.11"
  reference ticks: on_onnx_reference_ticks.safetensors
  reference ticks sha256sum: fd427b1099f13728efb70053a1392dbae9c559ca81880cc89c9394c74b31f784
  shape contract version: 1
  torch version: "2.13.0"
