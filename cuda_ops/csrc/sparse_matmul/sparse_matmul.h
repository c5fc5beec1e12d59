// SparseMatMul: spans[rows, 2] of indices[entries] and values[entries], times weights[depth, width]
// -> product[rows, width].
#pragma once

#include <cstdint>

#include "common/launcher.h"

namespace jitney {

struct SparseProblem {
  const int64_t* spans;
  const int64_t* indices;
  const void* weights;
  const void* values;  // Null: all ones.
  void* product;
  int64_t entries;
  int64_t depth;
  int64_t width;
  bool fp16;
};

JITNEY_SHARED bool span_is_inside(int64_t offset, int64_t count, int64_t entries) {
  return offset >= 0 && count >= 0 && count <= entries - offset;
}

// Throws std::invalid_argument for a span or an index that is out of range.
void sparse_matmul_cpu(const SparseProblem& problem, int64_t begin_row, int64_t end_row);

}  // namespace jitney

// `values` may be null; `fp16` is 0 or 1. A span that is out of range counts as empty, and such an index is skipped.
JITNEY_EXPORT int jitney_sparse_matmul_cuda(const int64_t* spans, const int64_t* indices, const void* weights,
                                            const void* values, void* product, int64_t rows, int64_t entries,
                                            int64_t depth, int64_t width, int64_t fp16, void* stream);
