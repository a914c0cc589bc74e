Global:
  model_name: PP-OCRv4_mobile_det
PreProcess:
  transform_ops:
  - DecodeImage: {channel_first: false, img_mode: BGR}
  - DetLabelEncode: null
  - DetResizeForTest: null
  - NormalizeImage: {order: hwc, scale: 1./255.}
  - ToCHWImage: null
PostProcess:
  name: DBPostProcess
  unclip_ratio: 1.2
