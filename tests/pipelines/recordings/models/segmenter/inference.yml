Global:
  model_name: PP-LiteSeg-T
Deploy:
  transforms:
  - {type: Normalize}
