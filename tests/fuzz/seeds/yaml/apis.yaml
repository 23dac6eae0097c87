- ms_api: Mint.abs
  pt_api: Torch.abs
  ms_args: [0, axis]
  pt_args: [1, dim]
  ms_outputs:
