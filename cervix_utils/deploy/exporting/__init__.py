"""`cervix export`: a model as one ONNX file."""
