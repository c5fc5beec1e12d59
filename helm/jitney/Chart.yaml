apiVersion: v2
name: jitney
description: A fast ONNX model server that batches requests without changing their answers
type: application
version: 0.1.0
appVersion: "0.1.0"
kubeVersion: ">=1.27.0-0"
