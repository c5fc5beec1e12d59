"""The protobuf messages of protos/, from their compiled descriptors.

They live in a pool of their own. Generated classes would go in the default one, where they clash with tritonclient's.
"""

from importlib.resources import files
from types import SimpleNamespace

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

_compiled = descriptor_pb2.FileDescriptorSet.FromString((files(__package__) / "protos/descriptors.binpb").read_bytes())
messages = SimpleNamespace(**message_factory.GetMessages(_compiled.file, descriptor_pool.DescriptorPool()))
