// A stand-in for NVIDIA's driver, with host memory for device memory. It shows that jitney's calls are well formed
// and that its messages are right. It says nothing about a real GPU.
#include <stdlib.h>
#include <string.h>

static __thread void *context;
static int allocations;

static int setting(const char *name) { return atoi(getenv(name)); }
static int ready(void) { return context ? 0 : 201; }

int live_allocations(void) { return allocations; }
int cuInit(unsigned flags) { return setting("FAKE_INIT_STATUS"); }
int cuDriverGetVersion(int *version) { return *version = setting("FAKE_VERSION"), 0; }
int cuDeviceGetCount(int *count) { return *count = 1, 0; }
int cuDeviceGet(int *device, int index) { return *device = index, 0; }
int cuDeviceGetName(char *name, int size, int device) { return strncpy(name, "Fake GPU", size), 0; }
int cuDevicePrimaryCtxRetain(void **made, int device) { return *made = &allocations, 0; }
int cuCtxSetCurrent(void *given) { return context = given, 0; }
int cuCtxSynchronize(void) { return ready(); }
int cuMemGetInfo(size_t *available, size_t *total) { return *available = 1000, *total = 2000, ready(); }

static int allocate(void **address, size_t size) { return *address = malloc(size), ++allocations, ready(); }
static int release(void *address) { return free(address), --allocations, ready(); }
static int copy(void *target, const void *source, size_t size) { return memcpy(target, source, size), ready(); }

int cuGetProcAddress_v2(const char *name, void **function, int version, unsigned long long flags, int *status) {
#define OWN(f) {#f, f}
  static const struct { const char *name; void *function; } known[] = {
      OWN(cuInit), OWN(cuDriverGetVersion), OWN(cuDeviceGetCount), OWN(cuDeviceGet), OWN(cuDeviceGetName),
      OWN(cuDevicePrimaryCtxRetain), OWN(cuCtxSetCurrent), OWN(cuCtxSynchronize), OWN(cuMemGetInfo),
      {"cuMemAlloc", allocate}, {"cuMemAllocHost", allocate}, {"cuMemFree", release}, {"cuMemFreeHost", release},
      {"cuMemcpyHtoD", copy}, {"cuMemcpyDtoH", copy}};
  *function = NULL;
  for (size_t i = 0; i < sizeof known / sizeof *known; ++i)
    if (!strcmp(name, known[i].name)) *function = known[i].function;
  return 0;
}
