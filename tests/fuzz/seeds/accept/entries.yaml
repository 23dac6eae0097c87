- op: Functional.gelu.*
  up_to: 5%
  reason: tanh
- {module: "layers.*.mlp", kind: argument}
