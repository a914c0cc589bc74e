"""Downloads a model from Hugging Face. Nothing else in the package uses the network."""

PREFIX = "hf://"


def local_path(model: str) -> str:
    """For hf://ORG/NAME, perhaps with @REVISION, its folder in the hub's cache. A path stays."""
    if not model.startswith(PREFIX):
        return model
    import huggingface_hub  # which takes a while

    name, _, revision = model.removeprefix(PREFIX).partition("@")
    try:
        return huggingface_hub.snapshot_download(name, revision=revision or None)
    except Exception as error:  # a proxy's refusal is an error of whichever HTTP library is in use
        reason = f"{type(error).__name__}: {error}".splitlines()[0]
        raise OSError(
            f"{model} could not be downloaded ({reason}); "
            "fetch the exported model another way, and pass its folder"
        ) from error
