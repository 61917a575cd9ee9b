"""The modules in which libraries look for ONNX Runtime's session and errors."""
