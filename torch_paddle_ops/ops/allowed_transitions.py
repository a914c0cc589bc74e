"""Which tags may follow which, in the usual schemes for tagging spans of words."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from ._support import options as option

_SCHEMES = ("BIO", "BIOES")


class _Tag(NamedTuple):
    place: str  # one of the scheme's letters
    kind: str  # of the span, such as "PER"


def allowed_transitions(tags: Sequence[str], scheme: str) -> tuple[Tensor, Tensor, Tensor]:
    """The constraints of a tagging scheme, for ``nn.LinearChainCrf(constraints=...)``.

    Args:
        tags: The name of each tag, in order. A name is ``"O"``, or a letter of the scheme with an
            optional kind, as in ``"B-PER"``.
        scheme: ``"BIO"``, where a span is a B and any number of I. Or ``"BIOES"``, where it is
            either an S, or a B, any number of I, and an E.

    Returns:
        Three bool tensors on the CPU: (K, K) for the transitions, as ``[from, to]``, and (K,) each
        for the first tags and the last tags.

    Example:
        >>> transitions, first, last = allowed_transitions(["O", "B-PER", "I-PER"], "BIO")
        >>> transitions[0].tolist(), first.tolist()
        ([True, True, False], [True, True, False])
    """
    option.choice("allowed_transitions", "scheme", scheme, _SCHEMES)
    parsed = [_parse(name, scheme) for name in _checked_names(tags)]
    kind_numbers = {tag.kind: number for number, tag in enumerate(parsed)}

    # On the CPU even under torch.device("meta"), where the values would be lost.
    def has_place(letters: str) -> Tensor:
        return torch.tensor([tag.place in letters for tag in parsed], device="cpu")

    kinds = torch.tensor([kind_numbers[tag.kind] for tag in parsed], device="cpu")
    leaves_span_open, continues_span = has_place("BI"), has_place("IE")
    may_be_first = ~continues_span
    may_be_last = ~leaves_span_open if scheme == "BIOES" else has_place(scheme)
    within_span = leaves_span_open[:, None] & continues_span & (kinds[:, None] == kinds)
    between_spans = may_be_last[:, None] & may_be_first
    return within_span | between_spans, may_be_first, may_be_last


def _checked_names(tags: Sequence[str]) -> Sequence[str]:
    # A dict or a set would give its names in an order of its own.
    if isinstance(tags, str) or not isinstance(tags, Sequence):
        raise TypeError(
            "allowed_transitions: tags should be a list of names in the order of their numbers, "
            f"but got {type(tags).__name__}"
        )
    for name in tags:
        if not isinstance(name, str):
            raise TypeError(f"allowed_transitions: each tag should be a name, but got {name!r}")
    if not tags:
        raise ValueError("allowed_transitions: tags should hold at least one name")
    name, count = Counter(tags).most_common(1)[0]
    if count > 1:
        raise ValueError(f"allowed_transitions: tags should differ, but {name!r} is repeated")
    return tags


def _parse(name: str, scheme: str) -> _Tag:
    place, dash, kind = name.partition("-")
    has_wrong_kind = bool(dash) and (place == "O" or not kind)
    if place not in list(scheme) or has_wrong_kind:
        letters = ", ".join(scheme.replace("O", ""))
        raise ValueError(
            f"allowed_transitions: in the scheme {scheme}, a tag should be 'O', or one of "
            f"{letters} with an optional kind, as in 'B-PER', but got {name!r}"
        )
    return _Tag(place, kind)
