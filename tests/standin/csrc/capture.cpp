#include "capture.h"

#include <set>

#include "counts.h"
#include "settings.h"

namespace standin {
namespace {

auto& open_captures = *new std::set<std::shared_ptr<Capture>>;

// A graph's handle, instantiated or not, points to one of these. A queued launch keeps the graph alive.
using GraphHandle = std::shared_ptr<const Graph>;

const char* name_of(cudaStreamCaptureMode mode) {
  if (mode == cudaStreamCaptureModeGlobal) return "global";
  return mode == cudaStreamCaptureModeThreadLocal ? "thread-local" : "relaxed";
}

void begin_capture(Stream& stream, cudaStreamCaptureMode mode) {
  if (stream.is_default) refuse(cudaErrorStreamCaptureUnsupported, "bad capture", "the default stream cannot capture");
  if (stream.capture) refuse(cudaErrorIllegalState, "bad capture", "the stream is capturing already");
  stream.capture = std::make_shared<Capture>();
  stream.capture->mode = mode;
  stream.capture->thread = std::this_thread::get_id();
  open_captures.insert(stream.capture);
  count("captures_by_mode", name_of(mode));
  sleep_unlocked(settings().capture_ms);
}

GraphHandle end_capture(Stream& stream) {
  if (!stream.capture) refuse(cudaErrorIllegalState, "bad capture", "the stream is not capturing");
  const std::shared_ptr<Capture> capture = std::move(stream.capture);
  open_captures.erase(capture);
  if (capture->mode != cudaStreamCaptureModeRelaxed && capture->thread != std::this_thread::get_id()) {
    spoil(*capture, cudaErrorStreamCaptureWrongThread, "another thread began the capture");
  }
  if (capture->spoiled) throw Failure{cudaErrorStreamCaptureInvalidated};
  return std::make_shared<const Graph>(std::move(capture->graph));
}

}  // namespace

void record(Capture& capture, Work work) {
  if (capture.spoiled) throw Failure{cudaErrorStreamCaptureInvalidated};
  capture.graph.push_back(std::move(work));
}

void spoil(Capture& capture, cudaError_t error, const std::string& detail) {
  capture.spoiled = true;
  refuse(error, "spoiled capture", detail);
}

void check_no_capture_forbids_this() {
  if (thread_capture_mode() == cudaStreamCaptureModeRelaxed) return;
  for (const auto& capture : open_captures) {
    const bool is_ours = capture->thread == std::this_thread::get_id();
    if (is_ours && capture->mode != cudaStreamCaptureModeRelaxed) {
      spoil(*capture, cudaErrorStreamCaptureUnsupported, "this thread is capturing");
    }
    if (capture->mode == cudaStreamCaptureModeGlobal && thread_capture_mode() == cudaStreamCaptureModeGlobal) {
      spoil(*capture, cudaErrorStreamCaptureUnsupported, "another thread is capturing in global mode");
    }
  }
}

cudaStreamCaptureMode& thread_capture_mode() {
  thread_local cudaStreamCaptureMode mode = cudaStreamCaptureModeGlobal;
  return mode;
}

extern "C" {

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode mode) {
  return runtime_call(__func__, [&] { begin_capture(*find_stream(stream), mode); });
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
  *graph = nullptr;
  return runtime_call(__func__, [&] {
    *graph = reinterpret_cast<cudaGraph_t>(new GraphHandle(end_capture(*find_stream(stream))));
  });
}

cudaError_t cudaStreamIsCapturing(cudaStream_t stream, cudaStreamCaptureStatus* status) {
  return runtime_call(__func__, [&] {
    const auto capture = find_stream(stream)->capture;
    *status = cudaStreamCaptureStatusNone;
    if (capture) *status = capture->spoiled ? cudaStreamCaptureStatusInvalidated : cudaStreamCaptureStatusActive;
  });
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t* instance, cudaGraph_t graph, unsigned long long /*flags*/) {
  return runtime_call(__func__, [&] {
    *instance = reinterpret_cast<cudaGraphExec_t>(new GraphHandle(*reinterpret_cast<GraphHandle*>(graph)));
  });
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t instance, cudaStream_t stream) {
  return runtime_call(__func__, [&] {
    enqueue_launch(*find_stream(stream), [graph = *reinterpret_cast<GraphHandle*>(instance)] {
      for (const Work& work : *graph) work();
    });
    count("graph_launches");
  });
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
  return runtime_call(__func__, [&] { delete reinterpret_cast<GraphHandle*>(graph); });
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t instance) {
  return runtime_call(__func__, [&] { delete reinterpret_cast<GraphHandle*>(instance); });
}

}  // extern "C"
}  // namespace standin
