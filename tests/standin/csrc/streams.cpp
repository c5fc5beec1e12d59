#include "streams.h"

#include <algorithm>
#include <cstdint>
#include <map>

#include "capture.h"
#include "counts.h"
#include "settings.h"

namespace standin {
namespace {

// Handles are never reused. A destroyed stream stays here until its work has run.
auto& streams = *new std::map<cudaStream_t, std::shared_ptr<Stream>>;
auto& default_streams = *new std::map<int, std::shared_ptr<Stream>>;
uintptr_t next_stream_handle = 0x1000;

bool has_run(const Mark& mark) { return mark.stream->steps_run >= mark.steps; }

void run_until(const Mark& mark) {
  Stream& stream = *mark.stream;
  while (!has_run(mark)) {
    Step& next = stream.pending.front();
    const auto unmet = std::find_if_not(next.after.begin(), next.after.end(), has_run);
    if (unmet != next.after.end()) {
      // A copy, since a host function lets other threads in, and they may run this step meanwhile.
      run_until(Mark(*unmet));
      continue;
    }
    const Work work = std::move(next.work);
    stream.pending.pop_front();
    ++stream.steps_run;
    work();
  }
}

void forget_finished_streams() {
  for (auto entry = streams.begin(); entry != streams.end();) {
    const Stream& stream = *entry->second;
    entry = stream.destroyed && stream.pending.empty() ? streams.erase(entry) : std::next(entry);
  }
}

}  // namespace

cudaStream_t create_stream(unsigned flags) {
  if (flags & ~cudaStreamNonBlocking) refuse(cudaErrorInvalidValue, "bad argument", "unknown flags");
  forget_finished_streams();
  const auto stream = std::make_shared<Stream>();
  stream->gpu = current_gpu();
  stream->blocking = flags != cudaStreamNonBlocking;
  const auto handle = reinterpret_cast<cudaStream_t>(next_stream_handle++);
  streams[handle] = stream;
  return handle;
}

void destroy_stream(cudaStream_t handle) {
  const auto stream = find_stream(handle);
  if (stream->is_default) refuse(cudaErrorInvalidResourceHandle, "bad handle", "the default stream");
  if (stream->capture) spoil(*stream->capture, cudaErrorStreamCaptureUnsupported, "the stream is capturing");
  stream->destroyed = true;
}

std::shared_ptr<Stream> find_stream(cudaStream_t handle) {
  if (handle == nullptr || handle == cudaStreamLegacy || handle == cudaStreamPerThread) {
    auto& stream = default_streams[current_gpu()];
    if (!stream) {
      stream = streams[create_stream(cudaStreamDefault)];
      stream->is_default = true;
    }
    return stream;
  }
  const auto found = streams.find(handle);
  if (found == streams.end() || found->second->destroyed) {
    refuse(cudaErrorInvalidResourceHandle, "bad handle", "the stream was destroyed, or never created");
  }
  return found->second;
}

std::vector<std::shared_ptr<Stream>> streams_on(int gpu) {
  std::vector<std::shared_ptr<Stream>> found;
  for (const auto& [handle, stream] : streams) {
    if (stream->gpu == gpu) found.push_back(stream);
  }
  return found;
}

void enqueue(Stream& stream, Work work, std::vector<Mark> after) {
  if (stream.capture) {
    record(*stream.capture, std::move(work));
    return;
  }
  for (const Mark& mark : all_work_before(stream)) {
    if (mark.stream.get() != &stream) after.push_back(mark);
  }
  stream.pending.push_back({std::move(after), std::move(work)});
}

void enqueue_launch(Stream& stream, Work work) {
  if (stream.gpu != current_gpu()) refuse(cudaErrorInvalidResourceHandle, "wrong GPU", "the stream is another GPU's");
  enqueue(stream, std::move(work));
  if (!stream.capture) stream.steps_to_last_launch = stream.end().steps;
}

bool another_stream_is_computing(const Stream& stream) {
  for (const auto& other : streams_on(stream.gpu)) {
    if (other.get() != &stream && other->steps_run < other->steps_to_last_launch) return true;
  }
  return false;
}

std::vector<Mark> all_work_before(Stream& stream) {
  std::vector<Mark> marks = {stream.end()};
  if (!stream.blocking) return marks;
  for (const auto& other : streams_on(stream.gpu)) {
    if (!other->blocking || other->is_default == stream.is_default) continue;
    if (other->capture) {
      spoil(*other->capture, cudaErrorStreamCaptureImplicit, "a blocking stream is capturing");
    }
    marks.push_back(other->end());
  }
  return marks;
}

std::vector<Mark> all_work_on(int gpu) {
  std::vector<Mark> marks;
  for (const auto& stream : streams_on(gpu)) marks.push_back(stream->end());
  return marks;
}

void wait_for(const std::vector<Mark>& marks, const char* kind) {
  check_no_capture_forbids_this();
  count("waits_by_kind", kind);
  // The work is still pending during the sleep, so other threads can be seen to overlap with it.
  if (!std::all_of(marks.begin(), marks.end(), has_run)) sleep_unlocked(settings().wait_ms);
  for (const Mark& mark : marks) run_until(mark);
}

void synchronize_stream(cudaStream_t handle, const char* kind) {
  const auto stream = find_stream(handle);
  if (stream->capture) spoil(*stream->capture, cudaErrorStreamCaptureUnsupported, "the stream is capturing");
  wait_for(all_work_before(*stream), kind);
}

void synchronize_device() {
  for (const auto& stream : streams_on(current_gpu())) {
    if (stream->capture) spoil(*stream->capture, cudaErrorStreamCaptureUnsupported, "one of its streams is capturing");
  }
  wait_for(all_work_on(current_gpu()), "device");
}

extern "C" {

cudaError_t cudaStreamCreate(cudaStream_t* stream) {
  return runtime_call(__func__, [&] { *stream = create_stream(cudaStreamDefault); });
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned flags) {
  return runtime_call(__func__, [&] { *stream = create_stream(flags); });
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  return runtime_call(__func__, [&] { destroy_stream(stream); });
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  return runtime_call(__func__, [&] { synchronize_stream(stream, "stream"); });
}

// A query waits too, since polling a lazy stream would never end.
cudaError_t cudaStreamQuery(cudaStream_t stream) {
  return runtime_call(__func__, [&] { synchronize_stream(stream, "query"); });
}

cudaError_t cudaDeviceSynchronize() { return runtime_call(__func__, synchronize_device); }

cudaError_t cudaLaunchHostFunc(cudaStream_t stream, cudaHostFn_t function, void* argument) {
  return runtime_call(__func__, [&] {
    enqueue(*find_stream(stream), [function, argument] {
      Unlocked unlocked;  // It may take a lock that another thread holds while calling CUDA.
      function(argument);
    });
  });
}

}  // extern "C"
}  // namespace standin
