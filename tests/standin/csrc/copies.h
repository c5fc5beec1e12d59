// Copies, which move real bytes. Which of them block the host follows CUDA's "API synchronization behavior".
#pragma once

#include "calls.h"

namespace standin {

// As with unified addressing, the addresses tell the direction.
void copy_async(void* target, const void* source, size_t size, cudaStream_t stream);
void copy_blocking(void* target, const void* source, size_t size);

}  // namespace standin
