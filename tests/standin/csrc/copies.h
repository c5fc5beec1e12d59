// Copies, which move real bytes. Which of them block the host follows CUDA's "API synchronization behavior".
#pragma once

#include "calls.h"
#include "memory.h"

namespace standin {

struct Copy {
  void* target;
  const void* source;
  size_t size;

  bool to_device() const { return place_of(target) == Place::kDevice; }
  bool from_device() const { return place_of(source) == Place::kDevice; }
  bool is_upload() const { return to_device() && !from_device(); }
  bool is_download() const { return from_device() && !to_device(); }
  bool is_pageable() const {
    return place_of(target) == Place::kPageableHost || place_of(source) == Place::kPageableHost;
  }
};

void copy_async(const Copy& copy, cudaMemcpyKind direction, cudaStream_t stream);
void copy_blocking(const Copy& copy, cudaMemcpyKind direction);

}  // namespace standin
