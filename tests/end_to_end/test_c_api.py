"""Programs in C and C++ that use compiled models."""

import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest

from tests.end_to_end.support import DEMO, ROOT, cli, oracle, parse_model, write_model
from tests.manual.examples import listings

STRICT = ["-Wall", "-Wextra", "-Wcast-qual", "-Werror"]
LANGUAGES = {
    "c": ["clang-22", "-std=c99", "-pedantic", *STRICT],
    "cpp": ["clang++-22", "-std=c++11", "-pedantic", *STRICT],
}

# The start of a program. It refuses the allocations from number `failing` on, unless that is 0.
COUNTING_ALLOCATOR = """
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

static int allocations, held, failing;
static void* allocate(void* data, size_t bytes, size_t alignment) {
  char *block, *start;
  (void)data;
  if (++allocations >= failing && failing != 0) return NULL;
  ++held;
  block = malloc(bytes + alignment + sizeof block);
  start = block + sizeof block;
  start += -(uintptr_t)start % alignment;
  ((char**)start)[-1] = block;
  return start;
}
static void release(void* data, void* memory, size_t bytes) {
  (void)data, (void)bytes;
  --held;
  free(((char**)memory)[-1]);
}
"""


def build_and_run(source, *libraries, language="c"):
    Path(f"main.{language}").write_text(source)
    subprocess.run([*LANGUAGES[language], f"main.{language}", *libraries], check=True)
    return subprocess.check_output(["./a.out"], text=True)


def test_the_example_that_loads_any_model():
    (program,) = listings("docs/c-api.md", "c", "load.c")
    Path("load.c").write_text(program)
    subprocess.run(["clang-22", *STRICT, "-I", ROOT / "runtime", "load.c"], check=True)
    cli(DEMO / "digits.onnx")
    name, value = subprocess.check_output(["./a.out", "./digits.so"], text=True).split(" = ")
    ((expected,),) = oracle(DEMO / "digits.onnx").run(None, {"image": np.zeros((1, 1, 8, 8), "f")})
    assert name == "probabilities[0]"
    assert float(value) == pytest.approx(expected[0], abs=1e-4)


@pytest.mark.parametrize("language", LANGUAGES)
def test_two_models_in_one_program(language):
    cli(write_model("negate.onnx", "g (float[n] x) => (float[n] y) { y = Neg(x) }"))
    cli(write_model("seven.onnx", "g () => (int64 y) { y = Constant<value_int = 7>() }"))
    program = r"""
        #include <stdio.h>
        #include "negate.h"
        #include "seven.h"
        int main(void) {
          onnx2so_context *first, *second;
          float x[2] = {1, 2}, y[2];
          int64_t z;
          if (negate_create(NULL, &first, NULL) || seven_create(NULL, &second, NULL)) return 1;
          if (negate_run(first, 2, x, y) || seven_run(second, &z)) return 1;
          printf("%g %g %d\n", y[0], y[1], (int)z);
          if (negate_run(first, -1, x, y)) puts(negate_error(first));
          negate_destroy(first);
          seven_destroy(second);
          return 0;
        }
    """
    assert build_and_run(program, "./negate.so", "./seven.so", language=language).splitlines() == [
        "-1 -2 7",
        "n must be at least 0, but axis 0 of input 'x' has size -1",
    ]


def compile_the_model_that_appends():
    text = """
        again (seq(float[n]) xs) => (seq(float[n]) ys) <int64 zero = {0}> {
          first = SequenceAt(xs, zero)
          ys = SequenceInsert(xs, first)
        }
    """
    cli(write_model("again.onnx", text))


def test_a_sequence_goes_in_and_out():
    compile_the_model_that_appends()
    program = r"""
        #include <stdio.h>
        #include "again.h"
        int main(void) {
          float values[] = {1, 2, 3, 4, 5, 6};
          const int64_t sizes[] = {2, 1, 3};
          onnx2so_tensor items[3];
          for (int k = 0, start = 0; k < 3; start += sizes[k++]) {
            items[k] = (onnx2so_tensor){.struct_size = sizeof *items, .type = ONNX2SO_FLOAT32,
                                        .rank = 1, .shape = &sizes[k], .data = values + start,
                                        .bytes = sizes[k] * sizeof(float)};
          }
          const onnx2so_tensor xs = {.struct_size = sizeof xs, .kind = ONNX2SO_KIND_SEQUENCE,
                                     .items = items, .item_count = 3};
          onnx2so_context* context;
          onnx2so_tensor ys;
          if (again_create(NULL, &context, NULL)) return 1;
          if (again_run(context, &xs, &ys)) return puts(again_error(context)), 1;
          for (size_t k = 0; k < ys.item_count; ++k) {
            const float* item = ys.items[k].data;
            for (int64_t i = 0; i < ys.items[k].shape[0]; ++i) printf("%g ", item[i]);
            puts("|");
          }
          again_destroy(context);
          return 0;
        }
    """
    assert build_and_run(program, "./again.so") == "1 2 |\n3 |\n4 5 6 |\n1 2 |\n"


def test_a_sequence_is_checked_and_can_be_fed_back():
    compile_the_model_that_appends()
    program = r"""
        #include <stdio.h>
        #include "again.h"
        int main(void) {
          onnx2so_context* context;
          float value = 7;
          int64_t size = 1;
          onnx2so_tensor item = {.struct_size = sizeof item, .type = ONNX2SO_FLOAT32, .rank = 1,
                                 .shape = &size, .data = &value, .bytes = sizeof value};
          const onnx2so_tensor good = {.struct_size = sizeof good, .kind = ONNX2SO_KIND_SEQUENCE,
                                       .items = &item, .item_count = 1};
          onnx2so_tensor xs = good, ys = {.struct_size = sizeof ys};
          if (again_create(NULL, &context, NULL)) return 1;
          #define REFUSED(change, undo) \
            change; if (again_run(context, &xs, &ys)) puts(again_error(context)); undo
          REFUSED(xs = item, xs = good);
          REFUSED(xs.kind = ONNX2SO_KIND_NONE, xs = good);
          REFUSED(xs.items = NULL, xs = good);
          REFUSED(size = -1, size = 1);
          REFUSED(size = 2, size = 1);
          REFUSED(item.data = NULL, item.data = &value);
          REFUSED(item.type = ONNX2SO_INT32, item.type = ONNX2SO_FLOAT32);
          if (again_entry()->prepare(context, &xs, 1, &ys, 1, NULL) || ys.item_count) return 1;
          for (int turn = 0; turn < 100; ++turn) {
            if (again_run(context, &xs, &xs)) return 1;
          }
          printf("%d %g\n", (int)xs.item_count, *(float*)xs.items[100].data);
          again_destroy(context);
          return 0;
        }
    """
    assert build_and_run(program, "./again.so").splitlines() == [
        "input 'xs' must be a sequence, but it has kind 0",
        "input 'xs' must be a sequence, but it has kind 4",
        "input 'xs' has null items",
        "item 0 of input 'xs' must have size at least 0 on axis 0, but it has size -1",
        "item 0 of input 'xs' needs 8 bytes, but its buffer has 4",
        "item 0 of input 'xs' has null data",
        "item 0 of input 'xs' must be float32, but it is int32",
        "101 7",
    ]


def test_names_from_the_model_stay_text_in_the_header():
    model = parse_model("g (float[n] a, float[n] b) => (float[n] y) { y = Sub(a, b) }")
    names = ["int */ é\n#error /* ??/", "int\\ error"]
    for value, name in zip(model.graph.input, names, strict=True):
        value.name = name
        value.type.tensor_type.shape.dim[0].dim_param = "*/ for"
    model.graph.node[0].input[:] = names
    onnx.save(model, "odd.onnx")
    cli("odd.onnx")
    program = r"""
        #include <stdio.h>
        #include "odd.h"
        int main(void) {
          onnx2so_context* context;
          float a = 5, b = 3, y;
          if (odd_create(NULL, &context, NULL) || odd_run(context, 1, &a, &b, &y)) return 1;
          printf("%g %s", y, odd_entry()->input_info(0)->name);
          odd_destroy(context);
          return 0;
        }
    """
    assert build_and_run(program, "./odd.so") == f"2 {names[0]}"
