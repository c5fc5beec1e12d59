#include "copies.h"

#include <cstring>

#include "counts.h"
#include "memory.h"
#include "settings.h"
#include "streams.h"

namespace standin {
namespace {

std::string kind_of(const Copy& copy) {
  const std::string host = copy.is_pageable() ? "pageable" : "pinned";
  if (copy.is_upload()) return host + " upload";
  if (copy.is_download()) return host + " download";
  return copy.to_device() ? "device to device" : "host to host";
}

void check_direction(const Copy& copy, cudaMemcpyKind direction) {
  if (direction == cudaMemcpyDefault) return;
  const bool to_device = direction == cudaMemcpyHostToDevice || direction == cudaMemcpyDeviceToDevice;
  const bool from_device = direction == cudaMemcpyDeviceToHost || direction == cudaMemcpyDeviceToDevice;
  if (copy.to_device() != to_device || copy.from_device() != from_device) {
    refuse(cudaErrorInvalidValue, "bad argument", "the addresses do not suit the copy's direction");
  }
}

void check_in_bounds(const void* address, size_t size) {
  if (place_of(address) != Place::kPageableHost && !allocation_holding(address, size)) {
    refuse(cudaErrorInvalidValue, "out of bounds", "the range is not inside one live allocation");
  }
}

void run_copy(const Copy& copy, const char* source) {
  char* target = bytes_at(copy.target, copy.size);
  if (copy.is_download() && settings().zeros) {
    std::memset(target, 0, copy.size);
  } else {
    std::memmove(target, source, copy.size);
  }
  if (place_of(copy.target) == Place::kPinnedHost) ++allocation_holding(copy.target, copy.size)->downloads;
  count("copies", kind_of(copy));
  count("copied_bytes", kind_of(copy), copy.size);
}

long downloads_into(const void* address) {
  const Allocation* allocation = allocation_holding(address, 1);
  return allocation ? allocation->downloads : 0;
}

Work work_for(const Copy& copy, bool in_graph) {
  if (copy.from_device()) return [copy] { run_copy(copy, bytes_at(copy.source, copy.size)); };

  std::string when_queued(static_cast<const char*>(copy.source), copy.size);
  if (place_of(copy.source) == Place::kPageableHost && !in_graph) {
    // CUDA stages these bytes before the call returns.
    return [copy, staged = std::move(when_queued)] { run_copy(copy, staged.data()); };
  }
  // Otherwise only the address is kept. Until the copy runs, none but the device may change what is there.
  return [copy, in_graph, when_queued = std::move(when_queued), downloads = downloads_into(copy.source)] {
    const char* source = bytes_at(copy.source, copy.size);
    if (downloads == downloads_into(copy.source) && std::memcmp(source, when_queued.data(), copy.size) != 0) {
      report_violation("stale host source", in_graph ? "a captured copy's source has changed since the capture"
                                                     : "a copy's source was overwritten before the copy ran");
    }
    run_copy(copy, source);
  };
}

void enqueue_copy(const Copy& copy, Stream& stream) {
  check_in_bounds(copy.target, copy.size);
  check_in_bounds(copy.source, copy.size);
  enqueue(stream, work_for(copy, stream.capture != nullptr));
  if (copy.is_upload() && !stream.capture && another_stream_is_computing(stream)) count("overlapped_uploads");
}

void enqueue_fill(void* address, size_t pitch, int value, size_t width, size_t height, cudaStream_t stream) {
  if (width == 0 || height == 0) return;
  const size_t extent = (height - 1) * pitch + width;
  check_in_bounds(address, extent);
  enqueue(*find_stream(stream), [=] {
    char* bytes = bytes_at(address, extent);
    for (size_t row = 0; row < height; ++row) std::memset(bytes + row * pitch, value, width);
  });
}

}  // namespace

void copy_async(const Copy& copy, cudaMemcpyKind direction, cudaStream_t handle) {
  const auto stream = find_stream(handle);
  if (copy.size == 0) return;
  check_direction(copy, direction);
  enqueue_copy(copy, *stream);
  const bool blocks = !copy.to_device() && (copy.is_pageable() || !copy.from_device());
  if (blocks && !stream->capture) wait_for({stream->end()}, "pageable copy");
}

void copy_blocking(const Copy& copy, cudaMemcpyKind direction) {
  const auto stream = find_stream(nullptr);
  if (copy.size == 0) return;
  check_direction(copy, direction);
  const std::vector<Mark> earlier_work = all_work_before(*stream);
  enqueue_copy(copy, *stream);
  if (copy.to_device() && copy.from_device()) return;
  // A pageable upload returns once it is staged, and so perhaps before its bytes reach the device.
  const bool is_staged = copy.is_upload() && copy.is_pageable();
  wait_for(is_staged ? earlier_work : std::vector<Mark>{stream->end()}, "blocking copy");
}

extern "C" {

cudaError_t cudaMemcpy(void* target, const void* source, size_t size, cudaMemcpyKind direction) {
  return runtime_call(__func__, [&] { copy_blocking({target, source, size}, direction); });
}

cudaError_t cudaMemcpyAsync(void* target, const void* source, size_t size, cudaMemcpyKind direction,
                            cudaStream_t stream) {
  return runtime_call(__func__, [&] { copy_async({target, source, size}, direction, stream); });
}

cudaError_t cudaMemcpy2DAsync(void* target, size_t target_pitch, const void* source, size_t source_pitch, size_t width,
                              size_t height, cudaMemcpyKind, cudaStream_t stream) {
  return runtime_call(__func__, [&] {
    if (width == 0 || height == 0) return;
    if (place_of(target) != Place::kDevice || place_of(source) != Place::kDevice) {
      refuse(cudaErrorNotSupported, "missing call", "the stand-in copies rectangles only within the device");
    }
    const size_t target_extent = (height - 1) * target_pitch + width;
    const size_t source_extent = (height - 1) * source_pitch + width;
    check_in_bounds(target, target_extent);
    check_in_bounds(source, source_extent);
    enqueue(*find_stream(stream), [=] {
      char* to = bytes_at(target, target_extent);
      const char* from = bytes_at(source, source_extent);
      for (size_t row = 0; row < height; ++row) std::memmove(to + row * target_pitch, from + row * source_pitch, width);
      count("copies", "device to device");
      count("copied_bytes", "device to device", width * height);
    });
  });
}

cudaError_t cudaMemset(void* address, int value, size_t size) {
  return runtime_call(__func__, [&] { enqueue_fill(address, size, value, size, 1, nullptr); });
}

cudaError_t cudaMemsetAsync(void* address, int value, size_t size, cudaStream_t stream) {
  return runtime_call(__func__, [&] { enqueue_fill(address, size, value, size, 1, stream); });
}

cudaError_t cudaMemset2DAsync(void* address, size_t pitch, int value, size_t width, size_t height,
                              cudaStream_t stream) {
  return runtime_call(__func__, [&] { enqueue_fill(address, pitch, value, width, height, stream); });
}

}  // extern "C"
}  // namespace standin
