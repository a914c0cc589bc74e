Global:
  model_name: MaskRCNN-ResNet50-FPN
draw_threshold: 0.5
Preprocess:
- {type: Resize, target_size: [48, 64], keep_ratio: false, interp: 1}
- {type: NormalizeImage, mean: [0.4, 0.5, 0.6], std: [0.2, 0.3, 0.25], is_scale: true}
- {type: Permute}
label_list: [disc, square, star]
