"""The decoders, which turn a model's outputs into a result. None knows a config's dialect."""
