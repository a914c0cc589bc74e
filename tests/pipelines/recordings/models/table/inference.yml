Global:
  model_name: SLANet
PreProcess:
  transform_ops:
  - DecodeImage: {channel_first: false, img_mode: BGR}
  - TableLabelEncode: {merge_no_span_structure: true}
  - ResizeTableImage: {max_len: 64}
  - NormalizeImage: {order: hwc}
  - PaddingTableImage: {size: [64, 64]}
  - ToCHWImage: null
PostProcess:
  name: TableLabelDecode
  character_dict: [<tr>, </tr>, <td>, </td>, <td, '>', ' colspan="2"']
