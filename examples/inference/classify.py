"""Makes a small ONNX model, and runs it on a board that serves onnx_loader.py:

python classify.py URL
"""

import sys
import tempfile
import traceback
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

import tracewire

CENTRES = np.array([[0, 0], [4, 0], [0, 4]], np.float32)


def make_model():
    """Gives each point the index of the nearest centre."""
    graph = helper.make_graph(
        [
            helper.make_node("Gemm", ["points", "weights", "bias"], ["scores"]),
            helper.make_node("ArgMax", ["scores"], ["nearest"], axis=1, keepdims=0),
        ],
        "nearest_centre",
        [helper.make_tensor_value_info("points", onnx.TensorProto.FLOAT, ["batch", 2])],
        [helper.make_tensor_value_info("nearest", onnx.TensorProto.INT64, ["batch"])],
        [
            numpy_helper.from_array(2 * CENTRES.T, "weights"),
            numpy_helper.from_array(-(CENTRES**2).sum(axis=1), "bias"),
        ],
    )
    return helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])


def main(url):
    with tracewire.connect(url) as board, tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "centres.onnx")
        onnx.save(make_model(), path)
        model = board.load_module(board.upload(path))
        print("inputs:", model.inputs())

        points = np.array([[3.5, 1], [-1, 0.5], [1, 3]], np.float32)
        print("nearest:", np.asarray(model.run(points=points)["nearest"]).tolist())
        print(f"one batch takes {board.time(model.run, points=points).median * 1e6:.1f} us")

        print("\nWith a wrong shape:")
        try:
            model.run(points=np.zeros((1, 5), np.float32))
        except tracewire.RemoteError:
            traceback.print_exc(file=sys.stdout)


if __name__ == "__main__":
    main(sys.argv[1])
