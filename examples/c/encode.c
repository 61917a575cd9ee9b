/* Encodes a list of tokens of any length: encode WEIGHTS TOKEN... */
#include <stdio.h>
#include <stdlib.h>

#include "net.h"

int main(int argc, char **argv) {
  if (argc < 3) {
    fprintf(stderr, "usage: %s WEIGHTS TOKEN...\n", argv[0]);
    return 2;
  }
  int64_t shape[] = {1, argc - 2};
  int64_t *tokens = malloc(shape[1] * sizeof *tokens);
  if (!tokens) return 1;
  for (int n = 0; n < shape[1]; n++) tokens[n] = atoll(argv[n + 2]);
  DLTensor input = {
      .data = tokens, .device = {kDLCPU, 0}, .ndim = 2, .dtype = {kDLInt, 64, 1}, .shape = shape};

  net *model;
  DLManagedTensor *outputs[NET_OUTPUTS];
  int status = net_open(argv[1], 0, &model);
  if (!status) status = net_run(model, &input, outputs);
  net_close(model);
  free(tokens);
  if (status) {
    fprintf(stderr, "error: %s\n", net_error());
    return 1;
  }

  const DLTensor *pooled = &outputs[1]->dl_tensor;
  for (int n = 0; n < pooled->shape[1]; n++) printf("%.6f\n", ((const float *)pooled->data)[n]);
  for (int n = 0; n < NET_OUTPUTS; n++) outputs[n]->deleter(outputs[n]);
  return 0;
}
