"""The steps that turn a picture into a model's input. None knows which toolkit asked for it."""
