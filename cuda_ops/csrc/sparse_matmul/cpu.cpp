#include <stdexcept>
#include <string>

#include "common/row_sum.h"
#include "sparse_matmul/sparse_matmul.h"

namespace jitney {
namespace {

[[noreturn]] void refuse(int64_t row, const std::string& reason) {
  throw std::invalid_argument("row " + std::to_string(row) + ": " + reason);
}

template <typename T>
void multiply_rows(const SparseProblem& problem, int64_t begin_row, int64_t end_row) {
  using std::to_string;
  const T* weights = static_cast<const T*>(problem.weights);
  const T* values = static_cast<const T*>(problem.values);
  const int64_t width = problem.width;
  RowSum<T> sum(width);
  for (int64_t row = begin_row; row < end_row; ++row) {
    const int64_t offset = problem.spans[2 * row], count = problem.spans[2 * row + 1];
    if (!span_is_inside(offset, count, problem.entries)) {
      refuse(row, "offset " + to_string(offset) + " and count " + to_string(count) + " do not lie within the " +
                      to_string(problem.entries) + " indices");
    }
    for (int64_t entry = offset; entry < offset + count; ++entry) {
      const int64_t index = problem.indices[entry];
      if (index < 0 || index >= problem.depth) {
        refuse(row, "index " + to_string(index) + " must be at least 0 and below " + to_string(problem.depth));
      }
      sum.add(weights + index * width, values ? static_cast<float>(values[entry]) : 1.0f);
    }
    write_scaled(sum.take(), width, 1, static_cast<T*>(problem.product) + row * width);
  }
}

}  // namespace

void sparse_matmul_cpu(const SparseProblem& problem, int64_t begin_row, int64_t end_row) {
  (problem.fp16 ? multiply_rows<Half> : multiply_rows<float>)(problem, begin_row, end_row);
}

}  // namespace jitney
