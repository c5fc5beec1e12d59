#include "events.h"

#include <cstdint>
#include <map>

#include "capture.h"
#include "streams.h"

namespace standin {
namespace {

struct Event {
  int gpu;
  std::vector<Mark> marks;           // empty until it is recorded, and waiting for it until then does nothing
  std::shared_ptr<Capture> capture;  // set if it was last recorded in one
};

auto& events = *new std::map<cudaEvent_t, Event>;
uintptr_t next_event_handle = uintptr_t{1} << 40;  // far from the streams', so that a mix-up fails

Event& find_event(cudaEvent_t handle) {
  const auto found = events.find(handle);
  if (found == events.end()) {
    refuse(cudaErrorInvalidResourceHandle, "bad handle", "the event was destroyed, or never created");
  }
  return found->second;
}

}  // namespace

cudaEvent_t create_event(unsigned flags) {
  if (flags & ~(cudaEventBlockingSync | cudaEventDisableTiming | cudaEventInterprocess)) {
    refuse(cudaErrorInvalidValue, "bad argument", "unknown flags");
  }
  const auto handle = reinterpret_cast<cudaEvent_t>(next_event_handle++);
  events[handle].gpu = current_gpu();
  return handle;
}

void destroy_event(cudaEvent_t handle) {
  find_event(handle);
  events.erase(handle);
}

void record_event(cudaEvent_t handle, cudaStream_t stream_handle) {
  Event& event = find_event(handle);
  const auto stream = find_stream(stream_handle);
  if (event.gpu != stream->gpu) {
    refuse(cudaErrorInvalidResourceHandle, "wrong GPU", "the event and the stream are on different GPUs");
  }
  event.capture = stream->capture;
  event.marks = stream->capture ? std::vector<Mark>() : all_work_before(*stream);
}

void synchronize_event(cudaEvent_t handle, const char* kind) {
  const Event event = find_event(handle);  // A copy: recording it again does not move a wait that has begun.
  if (event.capture) spoil(*event.capture, cudaErrorCapturedEvent, "the event was recorded in a capture");
  wait_for(event.marks, kind);
}

void make_stream_wait(cudaStream_t stream_handle, cudaEvent_t handle, unsigned flags) {
  if (flags != cudaEventWaitDefault) refuse(cudaErrorNotSupported, "missing call", "the stand-in takes no flags here");
  const Event& event = find_event(handle);
  const auto stream = find_stream(stream_handle);
  if (event.capture && event.capture != stream->capture) {
    refuse(cudaErrorNotSupported, "missing call", "the stand-in cannot spread a capture over several streams");
  }
  if (stream->capture && !event.marks.empty()) {
    spoil(*stream->capture, cudaErrorStreamCaptureIsolation, "the event was recorded outside the capture");
  }
  enqueue(*stream, [] {}, event.marks);
}

extern "C" {

cudaError_t cudaEventCreate(cudaEvent_t* event) {
  return runtime_call(__func__, [&] { *event = create_event(cudaEventDefault); });
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned flags) {
  return runtime_call(__func__, [&] { *event = create_event(flags); });
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  return runtime_call(__func__, [&] { destroy_event(event); });
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  return runtime_call(__func__, [&] { record_event(event, stream); });
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  return runtime_call(__func__, [&] { synchronize_event(event, "event"); });
}

cudaError_t cudaEventQuery(cudaEvent_t event) {
  return runtime_call(__func__, [&] { synchronize_event(event, "query"); });
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned flags) {
  return runtime_call(__func__, [&] { make_stream_wait(stream, event, flags); });
}

}  // extern "C"
}  // namespace standin
