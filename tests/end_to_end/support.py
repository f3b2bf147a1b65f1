"""What the end-to-end tests share."""

import json
import subprocess
from pathlib import Path

import onnx
import onnxruntime

ROOT = Path(__file__).parents[2]
COMPILER = ROOT / "build/bin/onnx2so"
EXPORTS = Path(__file__).with_name("exports")
DEMO = ROOT / "models/demo"


def cli(*words, status=0, **options):
    """Runs the command line, and requires the exit status."""
    done = subprocess.run([COMPILER, *map(str, words)], capture_output=True, text=True, **options)
    assert done.returncode == status, done.stdout + done.stderr
    return done


def report(*words, **options):
    """The JSON report of a subcommand."""
    found = json.loads(cli(*words, "--json", **options).stdout)
    assert (found["report"], found["format_version"]) == (words[0], 1)
    return found


def parse_model(graph, opset=17):
    """A ModelProto from a graph in ONNX's text form."""
    header = f'<ir_version: 9, opset_import: ["": {opset}, "com.microsoft": 1, "com.example": 1]>'
    return onnx.parser.parse_model(header + graph)


def write_model(path, graph):
    onnx.save(parse_model(graph), path)
    return path


def oracle(model):
    """onnxruntime, following the graph as it is written."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])


def weight_bytes(library):
    symbols = subprocess.check_output(["nm", "--print-size", library], text=True).splitlines()
    return sum(int(line.split()[1], 16) for line in symbols if line.endswith(" onnx2so_weights"))
