models:
  observe:
    inputs:
    - name: position
      dtype: float32
      shape: [1, 2]
      type: tensor
      kind: joint/position
      axes: [null, {kind: element, names: [shoulder, elbow]}]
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
      model_path: observe.pt
      md5sum: "1c66203378647b45bc87bad67722f23c"
      sha256sum: a829218d9d64c8fda4b45e5695b460ee52466c8c529fb4fb4984365125dbe8b8
      backend: jit
      warp_segments: 0
  policy:
    inputs:
    - name: obs
      dtype: float32
      shape: [1, 4]
      type: tensor
    - name: memory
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
    - name: memory
      dtype: float32
      shape: [1, 2]
      type: tensor
    parameters:
      model_path: policy.pt
      md5sum: "0daaf588aa20fa19c306a9ee0ed0b472"
      sha256sum: cf6a67886a2880783a92bc5df3217fd8b2d42c0e43b16623742197485bfb7167
      backend: jit
      warp_segments: 0

pipeline:
  configs:
    frequency: 50
  data_flow:
    observe/obs: [policy/obs]
  feedback_flow:
    policy/action: [observe/last]
    policy/memory: [policy/memory]
  initial_values: on_jit_initial_values.safetensors
  inputs:
    observe: [position]
  outputs:
    policy: [action]

system information:
  cuda version: None
  exporter: leapp-build
  initial values sha256sum: "95da9ea3c3bd5b6dc702758f7b1d490d77bc7a1b9bbb28b96154bc6362cb3f39"
  leapp config version: "1.4"
  leapp version: "0.1.0"
  os: Linux
  python version: "3.11"
  reference ticks: on_jit_reference_ticks.safetensors
  reference ticks sha256sum: "32f2caf8d496a41c46dada9ec2a9d10365ad22533cf84f8da8e589edc8b6f4e2"
  torch version: "2.13.0"
