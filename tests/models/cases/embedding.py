"""Operators that turn indices or lengths into vectors."""

from .case import PDMODEL, F, case, given, ints, old_operator, paddle, unchecked_operator, weight

EMBEDDING = ("Embedding",)
IDS = given([[0, 2, 4], [2, 1, 1]], "int64")
LENGTHS = given([[2, 0], [4, 1]], "int64")


def tied(ids):
    """The padding row still takes part in the product."""
    table = weight(5, 3)
    return paddle.matmul(F.embedding(ids, table, padding_idx=2), table, transpose_y=True)


case("embedding", lambda ids: F.embedding(ids, weight(5, 3), padding_idx=2), IDS, layers=EMBEDDING)
case(
    "embedding",
    lambda ids: paddle.nn.Embedding(5, 3)(ids),
    ints(-4, low=0, dtype="int32"),
    layers=EMBEDDING,
)
case("embedding", lambda ids: F.embedding(ids, weight(5, 3) * 2, padding_idx=-1), IDS)
case("embedding", tied, IDS, layers=("Embedding", "Linear"))
case(
    "lookup_table",
    lambda ids: old_operator("lookup_table", {"Ids": ids, "W": weight(5, 3)}, padding_idx=1),
    ints(-4, 3, 1, low=0),
    only=PDMODEL,
    layers=EMBEDDING,
)

case("one_hot", lambda x: F.one_hot(x, 6), ints(-2, 3, low=0, dtype="int32"))
case("one_hot", lambda x, classes: F.one_hot(x, classes), IDS, given([6], "int32"))
case(
    "old_one_hot",
    lambda x: unchecked_operator(
        "one_hot", {"X": x}, "Out", [4, 3], depth=3, allow_out_of_range=True
    ),
    given([[0], [2], [4], [1]], "int64"),
    only=PDMODEL,
    reference=lambda x: F.one_hot(x.squeeze(-1), 5)[:, :3],
)

case("sequence_mask", lambda x: [F.sequence_mask(x), F.sequence_mask(x, 5, "float32")], LENGTHS)
case(
    "sequence_mask",
    lambda x, steps: F.sequence_mask(x, steps, "bool"),
    LENGTHS,
    given([3], "int32"),
)
