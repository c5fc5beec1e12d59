// One launch, with one block a row and no scratch memory. The block works in rounds: it streams the row's scores once
// to shortlist the best candidates that are still in play, then walks the shortlist. One round is usually enough.
// Each round keeps at least one box, so there are at most max_detections of them.
#include "batched_nms/batched_nms.h"
#include "batched_nms/candidate.h"
#include "common/device.cuh"

namespace jitney {
namespace {

// Also the length of a shortlist, which gives each thread one candidate.
constexpr int kThreads = 512;
// Candidates pile up to here before they are sorted and cut back to a shortlist.
constexpr int kPileSize = 2 * kThreads;
// Scores a thread loads before it looks at any, one bit each in a mask: 64 KiB in flight for each block.
constexpr int kScoresInFlight = 32;

// A row of the problem. Its detections so far are read back from the outputs, so their number has no limit.
struct Row {
  const float* boxes;
  const float* scores;
  float* kept_boxes;
  float* kept_scores;
  int64_t* kept_classes;
  uint32_t score_count;
  uint32_t class_count;
  NmsSettings settings;
  int kept_count;

  __device__ Box box_at(uint32_t position) const {
    return read_box(boxes + int64_t{position / class_count} * 4, settings.center_format);
  }

  __device__ bool compete(int64_t label, int64_t other) const { return settings.across_classes || label == other; }

  __device__ bool in_play(uint32_t position) const {
    const uint32_t label = position % class_count;
    if (settings.across_classes && !is_best_class(scores + (position - label), class_count, label)) return false;
    const Box box = box_at(position);
    if (!is_finite(box)) return false;
    for (int slot = 0; slot < kept_count; ++slot) {
      if (!compete(label, kept_classes[slot])) continue;
      if (overlaps(reinterpret_cast<const Box*>(kept_boxes)[slot], box, settings.iou_threshold)) return false;
    }
    return true;
  }

  __device__ void write(int slot, const Box& box, float score, int64_t label) const {
    reinterpret_cast<Box*>(kept_boxes)[slot] = box;
    kept_scores[slot] = score;
    kept_classes[slot] = label;
  }
};

struct Pile {
  Key keys[kPileSize];
  int size;  // Counts past the end when candidates find no room.
};

// Sorts the pile, best first, cuts it back to a shortlist and returns its length. Called by the whole block, after a
// barrier. The order in which threads added the keys leaves no trace.
__device__ int sort_and_cut(Pile& pile) {
  const int thread = threadIdx.x;
  const int size = pile.size < kPileSize ? pile.size : kPileSize;
  int padded = 1;
  while (padded < size) padded *= 2;
  for (int i = size + thread; i < padded; i += kThreads) pile.keys[i] = 0;
  __syncthreads();

  // Bitonic: each thread orders one pair at each step.
  for (int run = 2; run <= padded; run *= 2) {
    for (int gap = run / 2; gap > 0; gap /= 2) {
      const int low = 2 * thread - (thread & (gap - 1));
      if (low < padded) {
        const Key a = pile.keys[low], b = pile.keys[low + gap];
        if ((a < b) == ((low & run) == 0)) pile.keys[low] = b, pile.keys[low + gap] = a;
      }
      __syncthreads();
    }
  }
  const int length = size < kThreads ? size : kThreads;
  if (thread == 0) pile.size = length;
  __syncthreads();
  return length;
}

// Where a thread finds its `index`th score of the step that starts at `start`. Neighbouring threads load neighbouring
// packs.
template <int kPackSize>
__device__ uint32_t position_in_step(uint32_t start, int index) {
  return start + (index / kPackSize * kThreads + threadIdx.x) * kPackSize + index % kPackSize;
}

// A bit for each of the thread's scores in the step that is above `threshold`.
template <int kPackSize>
__device__ unsigned scores_above(const Row& row, uint32_t start, float threshold) {
  using Scores = Pack<float, kPackSize>;
  Scores loaded[kScoresInFlight / kPackSize];
#pragma unroll
  for (int index = 0; index < kScoresInFlight; index += kPackSize) {
    const uint32_t position = position_in_step<kPackSize>(start, index);
    // Always read, so that no branch parts the loads.
    loaded[index / kPackSize] =
        *reinterpret_cast<const Scores*>(row.scores + (position < row.score_count ? position : 0));
  }
  unsigned above = 0;
#pragma unroll
  for (int index = 0; index < kScoresInFlight; ++index) {
    const bool inside = position_in_step<kPackSize>(start, index - index % kPackSize) < row.score_count;
    above |= static_cast<unsigned>(inside & (loaded[index / kPackSize].values[index % kPackSize] > threshold)) << index;
  }
  return above;
}

// Leaves in the pile the best candidates in play whose keys are below `ceiling`, and returns their number.
template <int kPackSize>
__device__ int make_shortlist(const Row& row, Key ceiling, Pile& pile) {
  if (threadIdx.x == 0) pile.size = 0;
  __syncthreads();
  // Once a shortlist is full, only better keys matter. Later steps lose ties, so they need a higher score.
  Key floor = 0;
  float threshold = row.settings.score_threshold;
  for (uint32_t start = 0; start < row.score_count; start += kThreads * kScoresInFlight) {
    unsigned waiting = scores_above<kPackSize>(row, start, threshold);
    while (true) {
      for (; waiting != 0; waiting &= waiting - 1) {
        const uint32_t position = position_in_step<kPackSize>(start, __ffs(waiting) - 1);
        const Key key = make_key(row.scores[position], position);
        if (key <= floor || key >= ceiling || !row.in_play(position)) continue;
        const int place = atomicAdd(&pile.size, 1);
        if (place >= kPileSize) break;
        pile.keys[place] = key;
      }
      if (!__syncthreads_or(waiting != 0)) break;
      floor = pile.keys[sort_and_cut(pile) - 1];
      threshold = row.scores[position_of(floor)];
    }
  }
  return sort_and_cut(pile);
}

// Keeps each candidate that no better one suppresses, until the output is full. One barrier for each box kept.
__device__ void walk_shortlist(Row& row, const Key* keys, int length) {
  __shared__ Box boxes[kThreads];
  __shared__ uint32_t labels[kThreads];
  __shared__ bool suppressed[kThreads];
  const int own = threadIdx.x;
  Box box = {};
  uint32_t label = 0;
  float score = 0;
  if (own < length) {
    const uint32_t position = position_of(keys[own]);
    boxes[own] = box = row.box_at(position);
    labels[own] = label = position % row.class_count;
    score = row.scores[position];
    suppressed[own] = false;
  }
  __syncthreads();

  int slot = -1;
  for (int best = 0; best < length && row.kept_count < row.settings.max_detections; ++best) {
    if (suppressed[best]) continue;
    if (own == best) slot = row.kept_count;
    ++row.kept_count;
    if (own > best && own < length && row.compete(label, labels[best]) &&
        overlaps(boxes[best], box, row.settings.iou_threshold)) {
      suppressed[own] = true;
    }
    __syncthreads();
  }
  if (slot >= 0) row.write(slot, box, score, label);
}

// Asking for few blocks at once leaves registers for the loads in flight.
template <int kPackSize>
__global__ void __launch_bounds__(kThreads, 1) detect_kernel(NmsProblem problem) {
  __shared__ Pile pile;
  const int64_t index = blockIdx.x, slots = problem.settings.max_detections;
  const int64_t score_count = problem.box_count * problem.class_count;
  Row row{problem.boxes + index * problem.box_count * 4,
          problem.scores + index * score_count,
          problem.kept_boxes + index * slots * 4,
          problem.kept_scores + index * slots,
          problem.kept_classes + index * slots,
          static_cast<uint32_t>(score_count),
          static_cast<uint32_t>(problem.class_count),
          problem.settings,
          0};

  for (Key ceiling = ~Key{0};; ceiling = pile.keys[kThreads - 1]) {
    const int length = make_shortlist<kPackSize>(row, ceiling, pile);
    walk_shortlist(row, pile.keys, length);
    if (length < kThreads || row.kept_count == slots) break;
  }
  for (int slot = row.kept_count + threadIdx.x; slot < slots; slot += kThreads) row.write(slot, Box{}, 0, 0);
  if (threadIdx.x == 0) problem.counts[index] = row.kept_count;
}

}  // namespace
}  // namespace jitney

int jitney_batched_nms_cuda(const float* boxes, const float* scores, float* kept_boxes, float* kept_scores,
                            int64_t* kept_classes, int64_t* counts, int64_t rows, int64_t box_count,
                            int64_t class_count, int64_t max_detections, double iou_threshold, double score_threshold,
                            int64_t across_classes, int64_t center_format, void* stream) {
  using namespace jitney;
  if (rows < 0 || box_count < 0 || class_count < 0 || (class_count > 0 && box_count > kMaxScoresPerRow / class_count) ||
      max_detections < 1 || max_detections > kMaxDetections) {
    return cudaErrorInvalidValue;
  }
  if (rows == 0) return cudaSuccess;
  const NmsSettings settings{max_detections, static_cast<float>(iou_threshold), static_cast<float>(score_threshold),
                             across_classes != 0, center_format != 0};
  const NmsProblem problem{boxes,  scores,    kept_boxes,  kept_scores, kept_classes,
                           counts, box_count, class_count, settings};
  constexpr int kPackSize = kPackBytes / sizeof(float);
  const bool aligned =
      box_count * class_count % kPackSize == 0 && reinterpret_cast<uintptr_t>(scores) % kPackBytes == 0;
  return launch(aligned ? detect_kernel<kPackSize> : detect_kernel<1>, rows, kThreads, stream, problem);
}
