import subprocess
import sys

from google.protobuf.descriptor_pb2 import FileDescriptorSet

from tests.support.outside import ROOT

PROTOS = ROOT / "runtime" / "jitney_runtime" / "core" / "protos"


def test_the_descriptors_are_those_of_the_proto_files(tmp_path):
    flags = [f"-I{PROTOS}", f"--descriptor_set_out={tmp_path / 'new'}", "--include_imports"]
    subprocess.run([sys.executable, "-m", "grpc_tools.protoc", *flags, "inference.proto"], check=True)
    stored = FileDescriptorSet.FromString((PROTOS / "descriptors.binpb").read_bytes())
    assert stored == FileDescriptorSet.FromString((tmp_path / "new").read_bytes()), "run `make protos`"
    assert {each.name for each in stored.file} == {path.name for path in PROTOS.glob("*.proto")}
