TopLayer: &t
  h: layers
  a.b: "c(1)"
Block:
  <<: *t
  ? ln
  : norm
