"""The messages of a ProgramDesc. The numbers are those of Paddle's framework.proto.

Text is read as bytes, since a damaged file may hold any. Enums are read as their numbers.
"""

from ...files._protobuf import Field, message_classes

# The field that holds an attribute's value, in the order of the numbers of their types.
ATTRIBUTE_FIELDS = [
    Field(3, "int", "int32"),
    Field(4, "float", "float"),
    Field(5, "string", "bytes"),
    Field(6, "ints", "int32", repeated=True),
    Field(7, "floats", "float", repeated=True),
    Field(8, "strings", "bytes", repeated=True),
    Field(10, "bool", "bool"),
    Field(11, "bools", "bool", repeated=True),
    Field(12, "block", "int32"),
    Field(13, "long", "int64"),
    Field(14, "blocks", "int32", repeated=True),
    Field(15, "longs", "int64", repeated=True),
    Field(16, "doubles", "double", repeated=True),
    Field(17, "variable", "bytes"),
    Field(18, "variables", "bytes", repeated=True),
    Field(19, "double", "double"),
    Field(20, "scalar", "Scalar"),
    Field(21, "scalars", "Scalar", repeated=True),
]
# The same for a Scalar.
SCALAR_FIELDS = {1: "bool", 2: "long", 3: "double"}

Program = message_classes(
    {
        "Program": [Field(1, "blocks", "Block", repeated=True), Field(4, "version", "Version")],
        "Version": [Field(1, "number", "int64")],
        "Block": [
            Field(3, "variables", "Variable", repeated=True),
            Field(4, "operators", "Operator", repeated=True),
        ],
        "Variable": [
            Field(1, "name", "bytes"),
            Field(2, "type", "Type"),
            Field(3, "persistable", "bool"),
        ],
        "Type": [
            Field(1, "kind", "int32"),
            Field(3, "tensor", "Tensor"),
            Field(4, "array", "Tensor"),
        ],
        "Tensor": [Field(1, "description", "Description"), Field(2, "lod_level", "int32")],
        "Description": [Field(1, "dtype", "int32"), Field(2, "sizes", "int64", repeated=True)],
        "Operator": [
            Field(1, "inputs", "Slot", repeated=True),
            Field(2, "outputs", "Slot", repeated=True),
            Field(3, "type", "bytes"),
            Field(4, "attributes", "Attribute", repeated=True),
        ],
        "Slot": [Field(1, "name", "bytes"), Field(2, "variables", "bytes", repeated=True)],
        "Attribute": [Field(1, "name", "bytes"), Field(2, "type", "int32"), *ATTRIBUTE_FIELDS],
        "Scalar": [
            Field(1, "type", "int32"),
            Field(2, "bool", "bool"),
            Field(3, "long", "int64"),
            Field(4, "double", "double"),
        ],
    }
)["Program"]
