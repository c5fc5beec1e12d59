#include "common/cpu.h"

#include <algorithm>
#include <vector>

#include "batched_nms/batched_nms.h"
#include "batched_nms/candidate.h"

namespace jitney {
namespace {

// Few scores pass the threshold, so they are tested this many at a time.
constexpr int64_t kScoresPerTest = 32;

JITNEY_VECTORISED void find_candidates(const float* scores, int64_t count, float threshold, std::vector<Key>& keys) {
  for (int64_t begin = 0; begin < count; begin += kScoresPerTest) {
    if (begin + kScoresPerTest <= count) {
      int passed = 0;
#pragma omp simd reduction(| : passed)
      for (int64_t i = 0; i < kScoresPerTest; ++i) passed |= -(scores[begin + i] > threshold);
      if (!passed) continue;
    }
    for (int64_t i = begin; i < std::min(count, begin + kScoresPerTest); ++i) {
      if (scores[i] > threshold) keys.push_back(make_key(scores[i], i));
    }
  }
}

// `keys` are in order of position, so each box's are together.
void keep_best_class_of_each_box(std::vector<Key>& keys, uint32_t class_count) {
  size_t kept = 0;
  uint32_t box_end = 0;
  for (const Key key : keys) {
    if (position_of(key) >= box_end) {
      box_end = (position_of(key) / class_count + 1) * class_count;
      keys[kept++] = key;
    }
    keys[kept - 1] = std::max(keys[kept - 1], key);
  }
  keys.resize(kept);
}

// The kept boxes, chained by the group within which they suppress.
class KeptBoxes {
 public:
  explicit KeptBoxes(int64_t groups) : latest_of_group_(groups, kNone) {}

  bool suppress(const Box& box, int64_t group, float iou_threshold) const {
    for (int32_t link = latest_of_group_[group]; link != kNone; link = links_[link].previous) {
      if (overlaps(links_[link].box, box, iou_threshold)) return true;
    }
    return false;
  }

  void add(const Box& box, int64_t group) {
    links_.push_back({box, latest_of_group_[group]});
    latest_of_group_[group] = links_.size() - 1;
  }

 private:
  static constexpr int32_t kNone = -1;
  struct Link {
    Box box;
    int32_t previous;
  };
  std::vector<int32_t> latest_of_group_;
  std::vector<Link> links_;
};

void detect_row(const NmsProblem& problem, int64_t row, std::vector<Key>& keys) {
  const NmsSettings& settings = problem.settings;
  const uint32_t class_count = problem.class_count;
  const float* boxes = problem.boxes + row * problem.box_count * 4;
  const float* scores = problem.scores + row * problem.box_count * class_count;
  const int64_t first_slot = row * settings.max_detections;
  std::fill_n(problem.kept_boxes + first_slot * 4, settings.max_detections * 4, 0.0f);
  std::fill_n(problem.kept_scores + first_slot, settings.max_detections, 0.0f);
  std::fill_n(problem.kept_classes + first_slot, settings.max_detections, 0);
  int64_t& count = problem.counts[row] = 0;

  keys.clear();
  find_candidates(scores, problem.box_count * class_count, settings.score_threshold, keys);
  if (keys.empty()) return;
  if (settings.across_classes) keep_best_class_of_each_box(keys, class_count);

  // A heap orders only as many candidates as the walk reaches.
  std::make_heap(keys.begin(), keys.end());
  KeptBoxes kept(class_count);
  while (!keys.empty() && count < settings.max_detections) {
    const uint32_t position = position_of(keys.front());
    std::pop_heap(keys.begin(), keys.end());
    keys.pop_back();
    const int64_t label = position % class_count, group = settings.across_classes ? 0 : label;
    const Box box = read_box(boxes + int64_t{position / class_count} * 4, settings.center_format);
    if (!is_finite(box) || kept.suppress(box, group, settings.iou_threshold)) continue;
    kept.add(box, group);
    const int64_t slot = first_slot + count++;
    std::memcpy(problem.kept_boxes + slot * 4, &box, sizeof box);
    problem.kept_scores[slot] = scores[position];
    problem.kept_classes[slot] = label;
  }
}

}  // namespace

void batched_nms_cpu(const NmsProblem& problem, int64_t begin_row, int64_t end_row) {
  std::vector<Key> keys;
  for (int64_t row = begin_row; row < end_row; ++row) detect_row(problem, row, keys);
}

}  // namespace jitney
