// BatchedNms: boxes[rows, box_count, 4] and scores[rows, box_count, class_count] -> each row's best detections.
//
// Suppressing each class by itself and then taking the best overall keeps the same boxes as one walk over every
// class's candidates, best first. Both kernels take that walk, because it can stop as soon as the output is full.
#pragma once

#include <cstdint>

#include "common/launcher.h"

namespace jitney {

constexpr int64_t kMaxDetections = 1 << 20;
// A candidate's position among its row's scores has 32 bits.
constexpr int64_t kMaxScoresPerRow = INT32_MAX;

struct NmsSettings {
  int64_t max_detections;
  float iou_threshold;
  float score_threshold;
  bool across_classes;
  bool center_format;
};

struct NmsProblem {
  const float* boxes;
  const float* scores;
  float* kept_boxes;
  float* kept_scores;
  int64_t* kept_classes;
  int64_t* counts;
  int64_t box_count;
  int64_t class_count;
  NmsSettings settings;
};

void batched_nms_cpu(const NmsProblem& problem, int64_t begin_row, int64_t end_row);

}  // namespace jitney

// `across_classes` and `center_format` are 0 or 1.
JITNEY_EXPORT int jitney_batched_nms_cuda(const float* boxes, const float* scores, float* kept_boxes,
                                          float* kept_scores, int64_t* kept_classes, int64_t* counts, int64_t rows,
                                          int64_t box_count, int64_t class_count, int64_t max_detections,
                                          double iou_threshold, double score_threshold, int64_t across_classes,
                                          int64_t center_format, void* stream);
