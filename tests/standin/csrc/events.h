// Events: marks in a stream, for the host or another stream to wait for.
#pragma once

#include "calls.h"

namespace standin {

cudaEvent_t create_event(unsigned flags);
void destroy_event(cudaEvent_t handle);
void record_event(cudaEvent_t handle, cudaStream_t stream);
void synchronize_event(cudaEvent_t handle, const char* kind);
void make_stream_wait(cudaStream_t stream, cudaEvent_t handle, unsigned flags);

}  // namespace standin
