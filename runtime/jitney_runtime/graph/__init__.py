"""ONNX in, ONNX out: reading, describing and rewriting graphs."""
