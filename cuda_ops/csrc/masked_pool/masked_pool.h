// MaskedPool: hidden[rows, tokens, width] and mask[rows, tokens] -> pooled[rows, width].
#pragma once

#include <cstdint>

#include "common/launcher.h"

namespace jitney {

enum class PoolMode : int64_t { kMean = 0, kFirst = 1, kLast = 2 };

struct PoolProblem {
  const void* hidden;
  const int64_t* mask;
  void* pooled;
  int64_t tokens;
  int64_t width;
  bool fp16;
  PoolMode mode;
  bool normalize;
};

void masked_pool_cpu(const PoolProblem& problem, int64_t begin_row, int64_t end_row);

}  // namespace jitney

// `mode` is a PoolMode; `fp16` and `normalize` are 0 or 1.
JITNEY_EXPORT int jitney_masked_pool_cuda(const void* hidden, const int64_t* mask, void* pooled, int64_t rows,
                                          int64_t tokens, int64_t width, int64_t fp16, int64_t mode,
                                          int64_t normalize, void* stream);
