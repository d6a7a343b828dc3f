models:
  observe:
    inputs:
    - name: position
      dtype: float32
      shape: [1, 2]
      type: tensor
      kind: state/joint/position
      element_names: [[shoulder, elbow]]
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
      model_path: observe.pt2
      md5sum: "37b78b9f4072264c4d111cc931483bed"
      sha256sum: "5fa63b74c0015ee11a86fa314556d68a38de2b70a5b49fa73251d6ff54bcbf3f"
      backend: pt2
      warp_segments: 0
      torch_version: "2.13.0+cpu"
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
      model_path: policy.pt2
      md5sum: "8fa7420c6f85176c39269ce3fb613f09"
      sha256sum: "403d67ffbee310890695b97e669ee441d24c6d5c5c3426e096dfa475bbb4fb3b"
      backend: pt2
      warp_segments: 0
      torch_version: "2.13.0+cpu"

pipeline:
  configs:
    frequency: 50
  data_flow:
    observe/obs: [policy/obs]
  feedback_flow:
    policy/action: [observe/last]
    policy/memory: [policy/memory]
  initial_values: on_pt2_initial_values.safetensors
  inputs:
    observe: [position]
  outputs:
    policy: [action]

system information:
  cuda version: None
  exporter: leapp-build
  initial values sha256sum: "95da9ea3c3bd5b6dc702758f7b1d490d77bc7a1b9bbb28b96154bc6362cb3f39"
  leapp config version: "1.3"
  leapp version: "0.1.0"
  os: Linux
  python version: "3.11"
  reference ticks: on_pt2_reference_ticks.safetensors
  reference ticks sha256sum: "32f2caf8d496a41c46dada9ec2a9d10365ad22533cf84f8da8e589edc8b6f4e2"
  torch version: "2.13.0"
