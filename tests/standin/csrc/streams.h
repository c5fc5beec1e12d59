// Streams. They are as lazy as CUDA allows: work runs only when the host waits for it, or for work that depends on it.
// A missing wait therefore always gives stale data, where on a GPU it would do so only now and then.
#pragma once

#include <deque>
#include <functional>
#include <memory>
#include <vector>

#include "calls.h"

namespace standin {

struct Capture;
struct Stream;

using Work = std::function<void()>;

// The first `steps` steps that were ever queued on a stream.
struct Mark {
  std::shared_ptr<Stream> stream;
  long steps;
};

struct Step {
  std::vector<Mark> after;
  Work work;
};

struct Stream : std::enable_shared_from_this<Stream> {
  int gpu;
  bool blocking;  // whether it and the default stream wait for each other
  bool is_default = false;
  bool destroyed = false;
  std::deque<Step> pending;
  long steps_run = 0;
  long steps_to_last_launch = 0;
  std::shared_ptr<Capture> capture;  // set while it is capturing

  Mark end() { return {shared_from_this(), steps_run + static_cast<long>(pending.size())}; }
};

cudaStream_t create_stream(unsigned flags);
void destroy_stream(cudaStream_t handle);
// Null is the current GPU's default stream.
std::shared_ptr<Stream> find_stream(cudaStream_t handle);
std::vector<std::shared_ptr<Stream>> streams_on(int gpu);

// Queues work, or records it if the stream is capturing.
void enqueue(Stream& stream, Work work, std::vector<Mark> after = {});
// The same for a kernel or a graph, which must go to a stream of the current GPU.
void enqueue_launch(Stream& stream, Work work);
bool another_stream_is_computing(const Stream& stream);

// What must have run for the stream to count as idle.
std::vector<Mark> all_work_before(Stream& stream);
std::vector<Mark> all_work_on(int gpu);

// Blocks the host, and counts that under `kind`.
void wait_for(const std::vector<Mark>& marks, const char* kind);
void synchronize_stream(cudaStream_t handle, const char* kind);
void synchronize_device();

}  // namespace standin
