Deploy:
  transforms:
  - {type: Resize, target_size: [40, 24]}
  - {type: Normalize}
