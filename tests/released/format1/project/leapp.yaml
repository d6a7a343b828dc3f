version: 1
vars:
  joints: [shoulder, elbow]
defaults:
  validation: {rtol: 1e-3, atol: 1e-5, ticks: 3, probes: 2}

x-observe: &observe
  entry: arm:observe
  outputs: [obs]
x-last: &last {shape: [1, 2], feedback: policy/action}
x-policy: &policy
  module: arm:Policy
  args: {leak: 0.75}
  weights: {path: policy.safetensors, prefix: actor.}
  inputs:
    obs: {from: observe/obs}
  state:
    memory: {shape: [1, 2], initial: [[0.25, -0.5]]}
  outputs:
    action: {kind: target/joint/position, element_names: "${joints}"}
    memory: {}

pipelines:
  on_onnx:                      # config 1.5: a dynamic axis
    backend: onnx
    frequency: 50
    nodes:
      observe:
        <<: *observe
        inputs:
          position: {shape: [1, 2], range: [-2, 2]}
          last: *last
      policy: *policy
      mirror:
        entry: arm:mirror
        inputs:
          points: {shape: [3, 2]}
        dynamic_axes: {points: {0: {name: count, max: 8}}}
        outputs: [mirrored]
  on_jit:                       # config 1.4: axes
    backend: jit
    frequency: 50
    nodes:
      observe:
        <<: *observe
        inputs:
          position: {shape: [1, 2], kind: joint/position, axes: [null, {kind: element, names: "${joints}"}]}
          last: *last
      policy: *policy
  on_pt2:                       # config 1.3
    backend: pt2
    frequency: 50
    nodes:
      observe:
        <<: *observe
        inputs:
          position: {shape: [1, 2], kind: state/joint/position, element_names: "${joints}"}
          last: *last
      policy: *policy
