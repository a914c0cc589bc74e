"""Message classes for Paddle's protobuf formats, from tables of their fields."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

_Descriptor = descriptor_pb2.FieldDescriptorProto


class Field(NamedTuple):
    number: int
    name: str
    type: str  # a scalar type of protobuf, such as "int64", or the name of another message
    repeated: bool = False


def message_classes(messages: Mapping[str, Sequence[Field]]) -> dict[str, Any]:
    """A class for each message, by name. They live apart from those that Paddle may have loaded."""
    file = descriptor_pb2.FileDescriptorProto(name="paddle.proto", syntax="proto2")
    for name, fields in messages.items():
        message = file.message_type.add(name=name)
        for field in fields:
            label = _Descriptor.LABEL_REPEATED if field.repeated else _Descriptor.LABEL_OPTIONAL
            added = message.field.add(name=field.name, number=field.number, label=label)
            if field.type in messages:
                added.type, added.type_name = _Descriptor.TYPE_MESSAGE, f".{field.type}"
            else:
                added.type = getattr(_Descriptor, f"TYPE_{field.type.upper()}")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return {
        name: message_factory.GetMessageClass(pool.FindMessageTypeByName(name)) for name in messages
    }
