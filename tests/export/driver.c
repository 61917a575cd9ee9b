/* driver THREADS: runs the model on inputs.bin from that many threads, and writes outputs.bin.
 * In both, a tensor is its code, bits, rank and shape as 64-bit numbers, and then its elements. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#ifdef _WIN32
#include <windows.h>
typedef HANDLE thread;
#define START(id, argument) (id = CreateThread(NULL, 8 << 20, (LPTHREAD_START_ROUTINE)(void (*)(void))run, argument, 0, NULL))
#define JOIN(id) WaitForSingleObject(id, INFINITE)
#else
#include <pthread.h>
typedef pthread_t thread;
#define START(id, argument) pthread_create(&id, NULL, run, argument)
#define JOIN(id) pthread_join(id, NULL)
#endif
#include "net.h"

static net *model;
static DLTensor inputs[NET_INPUTS + 1];
static DLManagedTensor *outputs[4][NET_OUTPUTS];
static int statuses[4];

static size_t bytes_of(const DLTensor *x) {
  size_t bytes = x->dtype.bits / 8;
  for (int axis = 0; axis < x->ndim; axis++) bytes *= x->shape[axis];
  return bytes;
}

static void *read_bytes(FILE *file, size_t bytes) {
  void *memory = malloc(bytes);
  if (fread(memory, 1, bytes, file) != bytes) exit(100);
  return memory;
}

static void *run(void *argument) {
  size_t n = (size_t)argument;
  statuses[n] = net_run(model, inputs, outputs[n]);
  if (statuses[n] && !n) fprintf(stderr, "%s\n", net_error());
  return NULL;
}

int main(int argc, char **argv) {
  size_t count = argc > 1 ? atoi(argv[1]) : 1;
  thread threads[4];
  int status = net_open("net.weights", 2, &model);
  if (status) {
    fprintf(stderr, "%s\n", net_error());
    return status;
  }
  FILE *file = fopen("inputs.bin", "rb");
  for (DLTensor *x = inputs; x != inputs + NET_INPUTS; x++) {
    int64_t *head = read_bytes(file, 24);
    x->device.device_type = kDLCPU;
    x->dtype = (DLDataType){(uint8_t)head[0], (uint8_t)head[1], 1};
    x->ndim = (int32_t)head[2];
    x->shape = read_bytes(file, 8 * x->ndim);
    x->data = read_bytes(file, bytes_of(x));
    free(head);
  }
  fclose(file);
  for (size_t n = 0; n < count; n++) START(threads[n], (void *)n);
  for (size_t n = 0; n < count; n++) JOIN(threads[n]);
  net_close(model);
  for (DLTensor *x = inputs; x != inputs + NET_INPUTS; x++) {
    free(x->shape);
    free(x->data);
  }
  for (size_t n = 0; n < count; n++)
    if (statuses[n]) return statuses[n];

  file = fopen("outputs.bin", "wb");
  for (int k = 0; k < NET_OUTPUTS; k++) {
    DLTensor *x = &outputs[0][k]->dl_tensor;
    int64_t head[] = {x->dtype.code, x->dtype.bits, x->ndim};
    fwrite(head, 8, 3, file);
    fwrite(x->shape, 8, x->ndim, file);
    fwrite(x->data, 1, bytes_of(x), file);
    for (size_t n = 1; n < count; n++)
      if (memcmp(x->data, outputs[n][k]->dl_tensor.data, bytes_of(x))) status = 101;
    for (size_t n = 0; n < count; n++) {
      outputs[n][k]->deleter(outputs[n][k]);
      outputs[n][k] = NULL;
    }
  }
  fclose(file);
  return status;
}
