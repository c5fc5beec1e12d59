// What every call shares: one lock, the calling thread's GPU, and the ways to fail.
#pragma once

#include <cuda.h>
#include <cuda_runtime_api.h>

#include <functional>
#include <mutex>
#include <string>

namespace standin {

// Guards all the stand-in's state. The *_call functions below take it, so nothing that they run may call them.
std::mutex& state_lock();

// Lets other threads' calls through while it lives.
struct Unlocked {
  Unlocked() { state_lock().unlock(); }
  ~Unlocked() { state_lock().lock(); }
};

void sleep_unlocked(long milliseconds);

// Only primary contexts exist, so a thread's current context is a GPU's number.
constexpr int kNoContext = -1;
int& current_gpu();
void check_gpu_exists(int gpu);

// Ends the current call. The runtime and the driver give the same numbers to the errors used here.
struct Failure {
  cudaError_t error;
};

// Records that the caller broke a rule. `rule` is the name under which it is counted.
void report_violation(const char* rule, const std::string& detail);
// The same, where CUDA would also fail the call.
[[noreturn]] void refuse(cudaError_t error, const char* rule, const std::string& detail);
// The same, where CUDA would fail this call and every later one.
[[noreturn]] void illegal_address(const std::string& detail);

using Body = std::function<void()>;

// Each counts the call, fails it if the device is lost, and otherwise runs `body` under the lock.
// The runtime makes a context current by itself, and remembers an error for cudaGetLastError.
cudaError_t runtime_call(const char* name, const Body& body);
// The driver needs a current context, and remembers nothing.
CUresult driver_call(const char* name, const Body& body);
// cuBLAS and cuDNN have statuses of their own.
int library_call(const char* name, int failed_status, const Body& body);

// For what needs no context and so outlives a lost device, such as a GPU's name.
cudaError_t runtime_query(const char* name, const Body& body);
CUresult driver_query(const char* name, const Body& body);

}  // namespace standin
