// Runs two models on three threads each, and prints how many threads the process has after each.
#include <dirent.h>

#include <cstdio>
#include <vector>

#include "net.h"
#include "other.h"

static int thread_count() {
  int count = 0;
  DIR *tasks = opendir("/proc/self/task");
  while (dirent *entry = readdir(tasks)) count += entry->d_name[0] != '.';
  closedir(tasks);
  return count;
}

static DLTensor tensor(void *data, uint8_t code, uint8_t bits, int rank, int64_t *shape) {
  return {data, {kDLCPU, 0}, rank, {code, bits, 1}, shape, nullptr, 0};
}

int main() {
  net *first;
  other *second;
  if (net_open("other.weights", 3, &first) != ANYSHAPE_MODEL_ERROR || first) return 1;
  std::puts(net_error());
  if (net_open("net.weights", 3, &first) || other_open("other.weights", 3, &second)) return 2;

  int64_t shape[] = {300000, 3}, one = 1;
  std::vector<int64_t> ids(shape[0]);
  std::vector<float> x(3 * shape[0]);
  DLManagedTensor *outputs[NET_OUTPUTS + OTHER_OUTPUTS];
  DLTensor turns[] = {tensor(x.data(), kDLFloat, 32, 1, shape), tensor(&one, kDLInt, 64, 0, nullptr)};
  if (other_run(second, turns, outputs + NET_OUTPUTS)) return 3;
  std::printf("%d\n", thread_count());
  DLTensor lookup[] = {tensor(ids.data(), kDLInt, 64, 1, shape), tensor(x.data(), kDLFloat, 32, 2, shape),
                       tensor(&one, kDLInt, 64, 1, &one)};
  if (net_run(first, lookup, outputs)) return 4;
  std::printf("%d\n", thread_count());
  net_close(first);
  other_close(second);
  for (DLManagedTensor *output : outputs) output->deleter(output);
}
