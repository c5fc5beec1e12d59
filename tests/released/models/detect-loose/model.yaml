task: detect
detection:
  score_threshold: 0.25
  iou_threshold: 0.8
  max_detections: 4
  box_format: corners
  box_units: pixels
  background: last
