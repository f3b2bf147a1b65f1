/* greedy COUNT TOKEN...: prints the COUNT likeliest tokens that follow those given.
 *
 *     onnx2so model.onnx --state auto --last-position logits --dim batch=1
 *     cc greedy.c -I. -L. -l:model.so -Wl,-rpath,'$ORIGIN' -o greedy
 */
#include <stdio.h>
#include <stdlib.h>

#include "model.h"

static void fail(const char* message) {
  fprintf(stderr, "%s\n", message);
  exit(1);
}

int main(int argc, char** argv) {
  if (argc < 3) fail("usage: greedy COUNT TOKEN...");
  const int64_t given = argc - 2, total = given + labs(atol(argv[1]));
  const int64_t words = model_entry()->output_info(0)->shape[2];
  int64_t* tokens = calloc(total, sizeof *tokens);
  int64_t* mask = calloc(total, sizeof *mask);
  int64_t* positions = calloc(total, sizeof *positions);
  float* logits = calloc(words, sizeof *logits);
  if (!tokens || !mask || !positions || !logits) fail("out of memory");
  for (int64_t k = 0; k < total; ++k) {
    tokens[k] = k < given ? atol(argv[k + 2]) : 0;
    mask[k] = 1;
    positions[k] = k;
  }

  onnx2so_context* context;
  const char* message;
  if (model_create(NULL, &context, &message)) fail(message);
  /* The context has the first `cached` tokens in its cache, and a run takes those up to `known`. */
  for (int64_t cached = 0, known = given; known < total; cached = known++) {
    if (model_run(context, known - cached, known, tokens + cached, mask, positions + cached,
                  logits))
      fail(model_error(context));
    for (int64_t word = 1; word < words; ++word) {
      if (logits[word] > logits[tokens[known]]) tokens[known] = word;
    }
    printf("%ld\n", (long)tokens[known]);
  }

  model_destroy(context);
  free(tokens);
  free(mask);
  free(positions);
  free(logits);
  return 0;
}
