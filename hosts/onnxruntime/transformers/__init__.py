"""The part of ONNX Runtime's tools for transformers that clients need for inference."""
