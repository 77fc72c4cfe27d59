"""ONNX files as people publish and export them, with their calls. onnx_models.py runs them."""
