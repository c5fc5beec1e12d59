// Weighted sums of FP32 or FP16 rows, in FP32, on the CPU.
#pragma once

#include <algorithm>
#include <vector>

#include "common/cpu.h"

namespace jitney {

// Rows added in one pass: their loads overlap, and the sums are read and written once for all of them.
constexpr int kRowsPerPass = 4;

// Adds `count` rows, and meanwhile fetches as many `upcoming` ones into the cache. Rows are added one after another,
// so how they are grouped into calls changes no bit.
void add_rows(const float* const* rows, const float* weights, int count, const float* const* upcoming, int64_t width,
              float* sums);
void add_rows(const Half* const* rows, const float* weights, int count, const Half* const* upcoming, int64_t width,
              float* sums);

void write_scaled(const float* sums, int64_t width, double scale, float* out);
void write_scaled(const float* sums, int64_t width, double scale, Half* out);

// Queues rows before it adds them, so that it knows which to fetch.
template <typename T>
class RowSum {
 public:
  explicit RowSum(int64_t width) : sums_(width) {}

  void add(const T* row, float weight) {
    rows_[queued_] = row;
    weights_[queued_] = weight;
    if (++queued_ < kCapacity) return;
    add_first(kCapacity - kRowsAhead, rows_ + kRowsAhead);
    std::copy_n(rows_ + kCapacity - kRowsAhead, kRowsAhead, rows_);
    std::copy_n(weights_ + kCapacity - kRowsAhead, kRowsAhead, weights_);
    queued_ = kRowsAhead;
  }

  // The sum of the rows added since the last call. It lasts until the next row is added.
  const float* take() {
    add_first(queued_, rows_);
    queued_ = 0;
    started_ = false;
    return sums_.data();
  }

 private:
  static constexpr int kRowsAhead = 2 * kRowsPerPass;
  static constexpr int kCapacity = kRowsAhead + 2 * kRowsPerPass;

  void add_first(int count, const T* const* upcoming) {
    if (!started_) std::fill(sums_.begin(), sums_.end(), 0.0f);
    started_ = true;
    add_rows(rows_, weights_, count, upcoming, sums_.size(), sums_.data());
  }

  std::vector<float> sums_;
  const T* rows_[kCapacity] = {};
  float weights_[kCapacity] = {};
  int queued_ = 0;
  bool started_ = false;
};

}  // namespace jitney
