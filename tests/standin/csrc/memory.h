// Device and pinned memory. The host faults if it touches a device address: the bytes are kept elsewhere.
// No address is given out twice, so a use after a free is always noticed.
#pragma once

#include <cstddef>

namespace standin {

// An allocation's owner is a GPU's number, or this.
constexpr int kPinned = -1;

struct Allocation {
  size_t size;
  int owner;
  long downloads = 0;  // how often the device has written to it, if it is pinned
};

struct Usage {
  size_t now = 0;
  size_t peak = 0;
};

enum class Place { kDevice, kPinnedHost, kPageableHost };

Usage& usage_of(int owner);
size_t total_memory();
size_t free_memory(int gpu);

void* allocate(int owner, size_t size);
void release(void* address, Place expected);

Place place_of(const void* address);
// The live allocation that holds the whole range, or null.
Allocation* allocation_holding(const void* address, size_t size);
// Where a range's bytes are kept, for work that is running. A range outside every allocation loses the device.
char* bytes_at(const void* address, size_t size);

}  // namespace standin
