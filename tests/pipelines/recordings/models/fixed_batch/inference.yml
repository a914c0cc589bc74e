Global:
  model_name: PP-LCNet_x1_0
PreProcess:
  transform_ops:
  - ResizeImage: {resize_short: 40}
  - CropImage: {size: 32}
  - NormalizeImage: {mean: [0.4, 0.5, 0.6], std: [0.2, 0.3, 0.25], order: ''}
  - ToCHWImage: null
PostProcess:
  Topk:
    topk: 3
    label_list: [cat, dog, heron, otter, 鹿, 'no']
