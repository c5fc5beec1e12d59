#include "memory.h"

#include <sys/mman.h>

#include <algorithm>
#include <cstdio>
#include <fstream>
#include <map>

#include "calls.h"
#include "capture.h"
#include "counts.h"
#include "settings.h"
#include "streams.h"

namespace standin {
namespace {

constexpr size_t kPage = 4096;
constexpr size_t kSpan = size_t{1} << 42;

// Also drops whatever was at `address`.
char* map_inaccessible(char* address, size_t size) {
  const int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | (address ? MAP_FIXED : 0);
  void* mapped = mmap(address, size, PROT_NONE, flags, -1, 0);
  if (mapped == MAP_FAILED) {
    std::perror("STANDIN cannot reserve addresses");
    std::abort();
  }
  return static_cast<char*>(mapped);
}

// Three spans of addresses: those that the device gives out, the bytes behind them, and pinned memory.
char* const device_span = map_inaccessible(nullptr, 3 * kSpan);
char* const pinned_span = device_span + 2 * kSpan;
size_t next_offset = 0;

auto& allocations = *new std::map<const char*, Allocation>;
auto& usages = *new std::map<int, Usage>;

size_t whole_pages(size_t size) { return (size + kPage - 1) / kPage * kPage; }

char* storage_of(const void* address) {
  char* bytes = static_cast<char*>(const_cast<void*>(address));
  return place_of(address) == Place::kDevice ? bytes + kSpan : bytes;
}

}  // namespace

Usage& usage_of(int owner) { return usages[owner]; }

size_t total_memory() {
  long megabytes;
  if (!(std::ifstream(settings().megabytes_file) >> megabytes)) megabytes = settings().megabytes;
  return static_cast<size_t>(megabytes) << 20;
}

size_t free_memory(int gpu) {
  const size_t total = total_memory();
  return total - std::min(total, usage_of(gpu).now);
}

void* allocate(int owner, size_t size) {
  check_no_capture_forbids_this();
  if (size == 0) return nullptr;
  const bool pinned = owner == kPinned;
  char* address = (pinned ? pinned_span : device_span) + next_offset;
  const bool fits = (pinned || size <= free_memory(owner)) && size < kSpan - next_offset - kPage;
  if (!fits || mprotect(storage_of(address), size, PROT_READ | PROT_WRITE) != 0) {
    count("failed_allocations");
    throw Failure{cudaErrorMemoryAllocation};
  }
  next_offset += whole_pages(size) + kPage;  // The gap keeps an overrun out of the next allocation.
  allocations[address] = {size, owner};
  Usage& usage = usage_of(owner);
  usage.now += size;
  usage.peak = std::max(usage.peak, usage.now);
  count(pinned ? "pinned_allocations" : "device_allocations");
  return address;
}

void release(void* address, Place expected) {
  if (address == nullptr) return;
  check_no_capture_forbids_this();
  const auto found = allocations.find(static_cast<char*>(address));
  if (found == allocations.end() || place_of(address) != expected) {
    refuse(cudaErrorInvalidValue, "bad free", "no allocation of this kind starts there");
  }
  const Allocation allocation = found->second;
  const bool pinned = allocation.owner == kPinned;
  wait_for(all_work_on(pinned ? current_gpu() : allocation.owner), "free");
  allocations.erase(static_cast<char*>(address));
  map_inaccessible(storage_of(address), allocation.size);
  usage_of(allocation.owner).now -= allocation.size;
  count(pinned ? "pinned_frees" : "device_frees");
}

Place place_of(const void* address) {
  if (address >= device_span && address < device_span + kSpan) return Place::kDevice;
  if (address >= pinned_span && address < pinned_span + kSpan) return Place::kPinnedHost;
  return Place::kPageableHost;
}

Allocation* allocation_holding(const void* address, size_t size) {
  const char* first = static_cast<const char*>(address);
  const auto after = allocations.upper_bound(first);
  if (after == allocations.begin()) return nullptr;
  auto& [start, allocation] = *std::prev(after);
  const size_t offset = first - start;
  return offset < allocation.size && size <= allocation.size - offset ? &allocation : nullptr;
}

char* bytes_at(const void* address, size_t size) {
  if (place_of(address) != Place::kPageableHost && !allocation_holding(address, size)) {
    illegal_address("queued work uses memory that is outside every live allocation");
  }
  return storage_of(address);
}

extern "C" {

cudaError_t cudaMalloc(void** address, size_t size) {
  return runtime_call(__func__, [&] { *address = allocate(current_gpu(), size); });
}

cudaError_t cudaMallocHost(void** address, size_t size) {
  return runtime_call(__func__, [&] { *address = allocate(kPinned, size); });
}

cudaError_t cudaHostAlloc(void** address, size_t size, unsigned /*flags*/) {
  return runtime_call(__func__, [&] { *address = allocate(kPinned, size); });
}

cudaError_t cudaFree(void* address) {
  return runtime_call(__func__, [&] { release(address, Place::kDevice); });
}

cudaError_t cudaFreeHost(void* address) {
  return runtime_call(__func__, [&] { release(address, Place::kPinnedHost); });
}

cudaError_t cudaMemGetInfo(size_t* available, size_t* total) {
  return runtime_call(__func__, [&] {
    *available = free_memory(current_gpu());
    *total = total_memory();
  });
}

cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* attributes, const void* address) {
  return runtime_call(__func__, [&] {
    *attributes = {};
    const Allocation* allocation = allocation_holding(address, 1);
    if (allocation == nullptr) return;
    attributes->type = allocation->owner == kPinned ? cudaMemoryTypeHost : cudaMemoryTypeDevice;
    attributes->device = std::max(allocation->owner, 0);
  });
}

}  // extern "C"
}  // namespace standin
