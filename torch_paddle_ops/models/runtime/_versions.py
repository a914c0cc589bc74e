"""The version that a pickled model carries. tests/formats has files of the earlier ones."""

STORED_FORMAT = 5
UNMARKED_FORMAT = 3  # the first that had models, and the last without a version


def check_format(version: int) -> None:
    if version > STORED_FORMAT:
        raise ValueError(
            f"this model was pickled in format {version}, and this torch_paddle_ops reads formats "
            f"up to {STORED_FORMAT}; upgrade the package"
        )
