/* run FILE CALLS: times an exported object file, or with -DPEER, ONNX Runtime's C library. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "net.h"

static DLTensor inputs[NET_INPUTS];
static char names[NET_INPUTS][256];
static size_t sizes[NET_INPUTS];

static void fail(const char *message) {
  fprintf(stderr, "%s\n", message);
  exit(1);
}

static void save(const void *data, size_t count) {
  FILE *file = fopen("output.bin", "wb");
  fwrite(data, sizeof(float), count, file);
  fclose(file);
}

#ifdef PEER
#include <onnxruntime_c_api.h>
static const OrtApi *api;
static OrtSession *session;
static OrtValue *values[NET_INPUTS];
static const char *input_names[NET_INPUTS];
static char *output_name;

static void check(OrtStatus *status) {
  if (status) fail(api->GetErrorMessage(status));
}

static void load(const char *path) {
  OrtEnv *env;
  OrtSessionOptions *options;
  OrtMemoryInfo *memory;
  OrtAllocator *allocator;
  api = OrtGetApiBase()->GetApi(ORT_API_VERSION);
  check(api->CreateEnv(ORT_LOGGING_LEVEL_ERROR, "peer", &env));
  check(api->CreateSessionOptions(&options));
  check(api->SetIntraOpNumThreads(options, 1));
  check(api->CreateSession(env, path, options, &session));
  check(api->CreateCpuMemoryInfo(OrtArenaAllocator, OrtMemTypeDefault, &memory));
  check(api->GetAllocatorWithDefaultOptions(&allocator));
  check(api->SessionGetOutputName(session, 0, allocator, &output_name));
  for (int n = 0; n < NET_INPUTS; n++) {
    DLTensor *x = &inputs[n];
    int type = x->dtype.bits == 64 ? ONNX_TENSOR_ELEMENT_DATA_TYPE_INT64 : ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT;
    check(api->CreateTensorWithDataAsOrtValue(memory, x->data, sizes[n], x->shape, x->ndim, type, &values[n]));
    input_names[n] = names[n];
  }
}

static void run(int saves) {
  OrtValue *output = NULL;
  check(api->Run(session, NULL, input_names, (const OrtValue *const *)values, NET_INPUTS,
                 (const char *const *)&output_name, 1, &output));
  if (saves) {
    OrtTensorTypeAndShapeInfo *shape;
    size_t count;
    void *data;
    check(api->GetTensorTypeAndShape(output, &shape));
    check(api->GetTensorShapeElementCount(shape, &count));
    check(api->GetTensorMutableData(output, &data));
    save(data, count);
  }
  api->ReleaseValue(output);
}
#else
static net *model;

static void load(const char *path) {
  if (net_open(path, 1, &model)) fail(net_error());
}

static void run(int saves) {
  DLManagedTensor *outputs[NET_OUTPUTS];
  if (net_run(model, inputs, outputs)) fail(net_error());
  DLTensor *y = &outputs[0]->dl_tensor;
  if (saves) save(y->data, y->shape[0] * y->strides[0]);
  for (int n = 0; n < NET_OUTPUTS; n++) outputs[n]->deleter(outputs[n]);
}
#endif

static void read_inputs(void) {
  FILE *list = fopen("inputs.txt", "r");
  for (int n = 0; n < NET_INPUTS; n++) {
    DLTensor *x = &inputs[n];
    int bits;
    if (fscanf(list, "%255s %d %d", names[n], &bits, &x->ndim) != 3) fail("bad inputs.txt");
    x->device.device_type = kDLCPU;
    x->dtype = (DLDataType){bits == 64 ? kDLInt : kDLFloat, bits, 1};
    x->shape = malloc(x->ndim * sizeof(int64_t));
    sizes[n] = bits / 8;
    for (int axis = 0, size; axis < x->ndim; axis++) {
      if (fscanf(list, "%d", &size) != 1) fail("bad inputs.txt");
      sizes[n] *= x->shape[axis] = size;
    }
    char path[32];
    sprintf(path, "input%d.bin", n);
    x->data = malloc(sizes[n]);
    if (fread(x->data, 1, sizes[n], fopen(path, "rb")) != sizes[n]) fail(path);
  }
}

static double seconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec + 1e-9 * now.tv_nsec;
}

int main(int argc, char **argv) {
  read_inputs();
  double start = seconds(), call = INFINITY;
  load(argv[1]);
  run(0);
  double first = seconds() - start;
  for (int n = 0; n < atoi(argv[2]); n++) {
    start = seconds();
    run(0);
    call = fmin(call, seconds() - start);
  }
  run(1);
  printf("{\"first\": %g, \"call\": %g}\n", first, call);
}
