/* Runs a program from one f32[rows, width] to one f32 result, on the numbers that it is given.
 *
 *   run_program examples/softmax.tsg 1 2 3 4 0 0 0 0
 */
#include <stdio.h>
#include <stdlib.h>
#include <tilestitch/c_api.h>

static void die(const char* message) {
  fprintf(stderr, "%s\n", message);
  exit(1);
}

static void check(TilestitchStatus status) {
  if (status != TILESTITCH_OK) die(tilestitch_last_error());
}

static void print_port(const TilestitchPort* port) {
  printf("%s[", port->name);
  for (int i = 0; i < port->ndim; ++i) printf("%s%s", i > 0 ? ", " : "", port->shape_text[i]);
  printf("]\n");
}

int main(int argc, char** argv) {
  if (argc < 3) die("usage: run_program MODEL NUMBER...");
  const TilestitchOption options[] = {{"threads", "2"}};
  TilestitchProgram* program;
  check(tilestitch_load(argv[1], options, 1, &program));

  const TilestitchPort *in, *out;
  size_t input_count, output_count;
  check(tilestitch_inputs(program, &in, &input_count));
  check(tilestitch_outputs(program, &out, &output_count));
  if (input_count != 1 || in->ndim != 2 || in->shape[1] < 1) die("the input is not [rows, width]");
  if (output_count != 1 || out->dtype.code != kDLFloat || out->dtype.bits != 32)
    die("the result is not one f32");
  print_port(in);
  print_port(out);

  const int count = argc - 2;
  if (count % in->shape[1] != 0) die("the numbers do not fill whole rows");
  float* numbers = malloc(count * sizeof(float));
  if (numbers == NULL) die("out of memory");
  for (int i = 0; i < count; ++i) numbers[i] = strtof(argv[i + 2], NULL);
  int64_t shape[] = {count / in->shape[1], in->shape[1]};
  const DLTensor input = {.data = numbers,
                          .device = {kDLCPU, 0},
                          .ndim = 2,
                          .dtype = {kDLFloat, 32, 1},
                          .shape = shape};

  DLManagedTensor* result;
  check(tilestitch_run(program, NULL, &input, 1, &result, 1));
  const DLTensor* tensor = &result->dl_tensor;
  int64_t elements = 1;
  for (int i = 0; i < tensor->ndim; ++i) elements *= tensor->shape[i];
  for (int64_t i = 0; i < elements; ++i) printf("%f\n", ((const float*)tensor->data)[i]);

  result->deleter(result);
  free(numbers);
  tilestitch_free_program(program);
  return 0;
}
