// Stream capture, its rules, and the graphs that it makes.
#pragma once

#include <thread>
#include <vector>

#include "calls.h"
#include "streams.h"

namespace standin {

using Graph = std::vector<Work>;

struct Capture {
  cudaStreamCaptureMode mode;
  std::thread::id thread;
  bool spoiled = false;
  Graph graph;
};

void record(Capture& capture, Work work);
// Fails the current call, and the capture with it.
[[noreturn]] void spoil(Capture& capture, cudaError_t error, const std::string& detail);
// For what CUDA terms "potentially unsafe" calls: allocations, frees and waits. They are barred by this thread's
// capture, and by another thread's in global mode, on whichever GPU.
void check_no_capture_forbids_this();
// This thread's own mode can exempt it.
cudaStreamCaptureMode& thread_capture_mode();

}  // namespace standin
