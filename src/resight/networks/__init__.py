"""Pretrained weights, their ONNX graphs, and the backends that run them."""
