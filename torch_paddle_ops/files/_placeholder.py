"""What stands in for an object that a checkpoint holds beside its weights."""

from typing import Any


class Placeholder:
    """An object of a class that ``load`` does not know, such as a path or a script's arguments.

    Building the real one would run code that the file names. This keeps its parts as plain data.

    Attributes:
        name: The class or function that would have built the object.
        args: What that would have been called with.
        state: The object's attributes, usually as a dict, or None.
        items: The elements of a subclass of list or set.
        entries: The contents of a subclass of dict.

    Example:
        >>> import argparse, io, pickle
        >>> arguments = load(io.BytesIO(pickle.dumps(argparse.Namespace(lr=0.1))))
        >>> arguments, arguments.state
        (Placeholder('argparse.Namespace'), {'lr': 0.1})
    """

    __module__ = "torch_paddle_ops"  # the name under which a user's own pickle finds it again

    def __init__(self, name: str) -> None:
        self.name = name
        self.args: tuple[Any, ...] = ()
        self.state: Any = None
        self.items: list[Any] = []
        self.entries: dict[Any, Any] = {}

    def __repr__(self) -> str:
        return f"Placeholder({self.name!r})"
