"""ONNX Runtime as a contestant. contest.py describes the arguments and the protocol."""

import statistics
import sys
import time

import numpy as np
import onnxruntime
from safetensors.numpy import load_file


def main() -> None:
    _, model, inputs_file, output_file, threads, _ = sys.argv[1:]
    inputs = load_file(inputs_file)
    start = time.perf_counter()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = int(threads)
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    masked = len(session.get_inputs()) > 1

    def run(index: int) -> np.ndarray:
        x = inputs[str(index)]
        feed = {"x": x, "mask": np.ones_like(x)} if masked else {"x": x}
        return np.asarray(session.run(None, feed)[0])

    first = run(0)
    first_time = time.perf_counter() - start
    np.save(output_file, first)
    print(first_time * 1000, flush=True)

    for line in sys.stdin:
        begin, end, passes = map(int, line.split())
        if passes == 0:
            np.save(output_file, np.concatenate([run(index) for index in range(begin, end)]))
            print(0, flush=True)
            continue
        times = []
        for _ in range(passes):
            start = time.perf_counter()
            for index in range(begin, end):
                run(index)
            times.append(time.perf_counter() - start)
        print(statistics.median_high(times) * 1000, flush=True)


if __name__ == "__main__":
    main()
