"""A C program whose model has an output of a size that only the run finds."""

from tests.end_to_end.support import cli, write_model
from tests.end_to_end.test_c_api import COUNTING_ALLOCATOR, build_and_run

COUNT_UP = """g (float[1] first, float limit) => (float[] trail)
  <bool go = {1}, float[1] one = {1}> {
  trail = Loop("", go, first) <body = f (int64 i, bool c, float[] v) => (bool again, float[] w) {
    top = ReduceMax(v)  next = Add(top, one)  w = Concat<axis = 0>(v, next)
    again = Less(next, limit) }> }"""

PROGRAM = r"""
#include "count.h"

static onnx2so_context* context;
static const float first = 0;
static const float* trail;
static int64_t shape[1];

static void create(void) {
  onnx2so_options options = {.struct_size = sizeof options, .threads = 1};
  options.allocate = allocate;
  options.release = release;
  if (count_create(&options, &context, NULL)) exit(1);
}
static onnx2so_status count_to(float limit) {
  return count_run(context, &first, &limit, &trail, shape);
}

int main(void) {
  BODY
  count_destroy(context);
  return held;
}
"""


def output_of(body):
    cli(write_model("count.onnx", COUNT_UP))
    program = COUNTING_ALLOCATOR + PROGRAM.replace("BODY", body)
    return build_and_run(program, "./count.so").splitlines()


def test_a_growing_loop_seldom_allocates_and_a_repeated_run_never():
    length, last, during_first, during_later = output_of(r"""
        int before;
        create();
        if (count_to(1001)) return 1;
        printf("%d\n%g\n%d\n", (int)shape[0], trail[1001], before = allocations);
        if (count_to(1001) || count_to(4) || count_to(1001)) return 1;
        printf("%d\n", allocations - before);
    """)
    assert (length, last, during_later) == ("1002", "1001", "0")
    assert int(during_first) < 20


def test_any_allocation_may_fail_and_the_next_run_works():
    messages = output_of(r"""
        int step;
        for (step = 1;; ++step) {
          create();
          failing = allocations + step;
          if (count_to(100) != ONNX2SO_ERROR_RESOURCE) break;
          puts(count_error(context));
          failing = 0;
          if (count_to(100) || shape[0] != 101 || trail[100] != 100) return 1;
          count_destroy(context);
        }
    """)
    assert len(messages) > 3
    assert all(message.startswith("out of memory") for message in messages)


def test_the_callers_buffer_must_fit_and_the_contexts_is_no_input():
    assert output_of(r"""
        float limit = 3, buffer[4];
        const int64_t one = 1;
        onnx2so_tensor in[2] = {
          {.struct_size = sizeof *in, .type = ONNX2SO_FLOAT32, .rank = 1, .shape = &one,
           .data = buffer + 3, .bytes = 4},
          {.struct_size = sizeof *in, .type = ONNX2SO_FLOAT32, .data = &limit, .bytes = 4}};
        onnx2so_tensor out = {.struct_size = sizeof out};
        const onnx2so_api* api = count_entry();
        create();
        if (api->prepare(context, in, 2, &out, 1, NULL)) return 1;
        printf("%d %d\n", (int)out.shape[0], out.memory == ONNX2SO_MEMORY_CONTEXT);

        buffer[3] = 1;
        out.memory = ONNX2SO_MEMORY_CALLER, out.data = buffer, out.bytes = 3 * sizeof(float);
        if (api->run(context, in, 2, &out, 1)) return 1;
        printf("%d %g\n", (int)out.shape[0], buffer[2]);
        limit = 4;
        if (api->run(context, in, 2, &out, 1)) puts(count_error(context));

        if (count_to(2)) return 1;
        if (count_run(context, trail, &limit, &trail, shape)) puts(count_error(context));
    """) == [
        "-1 1",
        "3 3",
        "output 'trail' needs 16 bytes, but its buffer has 12",
        "input 'first' lies in the context's own memory; pass a copy",
    ]
