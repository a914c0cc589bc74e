"""The commands `predict` and `ocr`. Only `arguments` imports without the extra."""
