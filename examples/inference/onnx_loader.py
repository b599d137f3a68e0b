"""Lets clients load .onnx files. On a board whose VENV has onnxruntime:

tracewired --allow-upload --python onnx_loader.py --python-venv VENV
"""

import numpy as np

import tracewire


@tracewire.loader(".onnx")
class Model:
    def __init__(self, path):
        import onnxruntime  # Here, so that only a worker that has a model pays for it.

        self._session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])

    def inputs(self):
        """The shape of each input, by name."""
        return {each.name: each.shape for each in self._session.get_inputs()}

    def run(self, **inputs):
        """Takes the model's inputs by name, and gives its outputs by name."""
        names = [each.name for each in self._session.get_outputs()]
        feed = {name: np.asarray(value) for name, value in inputs.items()}
        return dict(zip(names, self._session.run(names, feed)))
