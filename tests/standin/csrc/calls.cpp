#include "calls.h"

#include <unistd.h>

#include <cstdio>
#include <fstream>

#include "counts.h"
#include "settings.h"

namespace standin {
namespace {

bool device_is_lost = false;
thread_local cudaError_t last_error = cudaSuccess;
thread_local const char* current_call = "";

void fail_if_lost() {
  const std::string& poison = settings().poison_file;
  if (!poison.empty() && access(poison.c_str(), F_OK) == 0) device_is_lost = true;
  if (device_is_lost) throw Failure{cudaErrorIllegalAddress};
}

void make_a_context_current() {
  if (current_gpu() != kNoContext) return;
  check_gpu_exists(0);
  current_gpu() = 0;
}

cudaError_t attempt(const char* name, const Body& body) {
  std::lock_guard<std::mutex> hold(state_lock());
  start_answering();
  current_call = name;
  count("calls", name);
  try {
    body();
    return cudaSuccess;
  } catch (const Failure& failure) {
    return failure.error;
  }
}

}  // namespace

std::mutex& state_lock() {
  static std::mutex& lock = *new std::mutex;
  return lock;
}

void sleep_unlocked(long milliseconds) {
  if (milliseconds == 0) return;
  Unlocked unlocked;
  usleep(milliseconds * 1000);
}

int& current_gpu() {
  thread_local int gpu = kNoContext;
  return gpu;
}

void check_gpu_exists(int gpu) {
  if (gpu < 0 || gpu >= settings().gpus) throw Failure{cudaErrorInvalidDevice};
}

void report_violation(const char* rule, const std::string& detail) {
  count("violations", rule);
  const std::string line = std::string(rule) + ": " + current_call + ": " + detail + "\n";
  std::fprintf(stderr, "STANDIN %s", line.c_str());
  if (!settings().violations_file.empty()) std::ofstream(settings().violations_file, std::ios::app) << line;
}

void refuse(cudaError_t error, const char* rule, const std::string& detail) {
  report_violation(rule, detail);
  throw Failure{error};
}

void illegal_address(const std::string& detail) {
  device_is_lost = true;
  refuse(cudaErrorIllegalAddress, "illegal address", detail);
}

cudaError_t runtime_query(const char* name, const Body& body) {
  const cudaError_t error = attempt(name, body);
  if (error != cudaSuccess) last_error = error;
  return error;
}

CUresult driver_query(const char* name, const Body& body) { return static_cast<CUresult>(attempt(name, body)); }

cudaError_t runtime_call(const char* name, const Body& body) {
  return runtime_query(name, [&] {
    make_a_context_current();
    fail_if_lost();
    body();
  });
}

CUresult driver_call(const char* name, const Body& body) {
  return driver_query(name, [&] {
    if (current_gpu() == kNoContext) refuse(cudaErrorDeviceUninitialized, "no context", "none is current");
    fail_if_lost();
    body();
  });
}

int library_call(const char* name, int failed_status, const Body& body) {
  const cudaError_t error = attempt(name, [&] {
    make_a_context_current();
    fail_if_lost();
    body();
  });
  return error == cudaSuccess ? 0 : failed_status;
}

extern "C" cudaError_t cudaPeekAtLastError() {
  std::lock_guard<std::mutex> hold(state_lock());
  return device_is_lost ? cudaErrorIllegalAddress : last_error;
}

extern "C" cudaError_t cudaGetLastError() {
  const cudaError_t error = cudaPeekAtLastError();
  last_error = cudaSuccess;
  return error;
}

}  // namespace standin
