Global:
  model_name: PP-YOLOE_plus-S
draw_threshold: 0.5
Preprocess:
- {type: Resize, target_size: [96, 96], keep_ratio: false, interp: 1}
- {type: NormalizeImage, mean: [0.0, 0.0, 0.0], std: [1.0, 1.0, 1.0], is_scale: true}
- {type: Permute}
label_list: [cat, dog]
