#include "glue/op.h"

#include <cmath>

#include "batched_nms/batched_nms.h"

namespace jitney {
namespace {

constexpr int64_t kDefaultDetections = 100;

void check_shapes(const Shape& boxes, const Shape& scores) {
  if (boxes.size() != 3 || boxes[2] != 4) {
    throw std::invalid_argument("boxes must have shape [rows, boxes, 4], got " + to_string(boxes));
  }
  if (scores.size() != 3 || scores[0] != boxes[0] || scores[1] != boxes[1]) {
    throw std::invalid_argument("boxes of shape " + to_string(boxes) + " need scores of shape [" +
                                std::to_string(boxes[0]) + ", " + std::to_string(boxes[1]) + ", classes], got " +
                                to_string(scores));
  }
  if (scores[2] > 0 && scores[1] > kMaxScoresPerRow / scores[2]) {
    throw std::invalid_argument("a row may have at most " + std::to_string(kMaxScoresPerRow) + " scores, got shape " +
                                to_string(scores));
  }
}

void detect(const Run& run, const NmsSettings& settings) {
  const Tensor boxes = run.input(0), scores = run.input(1);
  check_shapes(boxes.shape, scores.shape);
  const int64_t rows = boxes.shape[0], slots = settings.max_detections;
  const NmsProblem problem{static_cast<const float*>(boxes.data),
                           static_cast<const float*>(scores.data),
                           static_cast<float*>(run.output(0, {rows, slots, 4})),
                           static_cast<float*>(run.output(1, {rows, slots})),
                           static_cast<int64_t*>(run.output(2, {rows, slots})),
                           static_cast<int64_t*>(run.output(3, {rows})),
                           scores.shape[1],
                           scores.shape[2],
                           settings};
  if constexpr (kHasCuda) {
    if (run.on_cuda()) {
      return check_launch(jitney_batched_nms_cuda(
          problem.boxes, problem.scores, problem.kept_boxes, problem.kept_scores, problem.kept_classes, problem.counts,
          rows, problem.box_count, problem.class_count, slots, settings.iou_threshold, settings.score_threshold,
          settings.across_classes, settings.center_format, run.cuda_stream()));
    }
  }
  run.parallel_for(rows, problem.box_count * problem.class_count,
                   [&](int64_t begin, int64_t end) { batched_nms_cpu(problem, begin, end); });
}

Kernel create_kernel(const Attributes& attributes) {
  const NmsSettings settings{attributes.integer("max_detections", 1, kMaxDetections, kDefaultDetections),
                             attributes.real("iou_threshold"), attributes.real("score_threshold"),
                             attributes.flag("across_classes"),
                             attributes.choice("box_format", {"corners", "center"}) == 1};
  if (!(settings.iou_threshold >= 0 && settings.iou_threshold <= 1)) {
    refuse_attribute("iou_threshold", "0 to 1, got " + std::to_string(settings.iou_threshold));
  }
  if (std::isnan(settings.score_threshold)) refuse_attribute("score_threshold", "a number, got NaN");
  return [=](const Run& run) { detect(run, settings); };
}

void infer_shapes(const ShapeInference& shapes) {
  const Axis rows = shapes.input_axis(0, 0);
  const Axis slots{shapes.integer("max_detections", kDefaultDetections), ""};
  shapes.set_output(0, kFloat32, {rows, slots, {4, ""}});
  shapes.set_output(1, kFloat32, {rows, slots});
  shapes.set_output(2, kInt64, {rows, slots});
  shapes.set_output(3, kInt64, {rows});
}

}  // namespace

Op batched_nms_op() {
  const Overload fp32{{kFloat32, kFloat32}, {kFloat32, kFloat32, kInt64, kInt64}};
  return {"BatchedNms", {fp32}, create_kernel, infer_shapes};
}

}  // namespace jitney
