"""BatchedNms's answers, from every kernel."""

import numpy as np
import pytest

from benchmarks.gpu.kernel_batched_nms import make_case, stock_nms
from jitney_ops import reference

per_class_and_across = pytest.mark.parametrize("across_classes", [False, True])
every_format = pytest.mark.parametrize("box_format", ["corners", "center"])


def random_inputs(rng, shape, box_format="corners"):
    """Crowded boxes, some flipped or flat, with many tied scores of both signs."""
    first, sizes = rng.integers(0, 12, (*shape[:2], 2)), rng.integers(-2, 14, (*shape[:2], 2))
    boxes = np.concatenate([first, sizes if box_format == "center" else first + sizes], axis=2)
    return boxes.astype(np.float32), (rng.integers(-16, 65, shape) / 64).astype(np.float32)


def apart(count):
    """Boxes that do not touch."""
    return np.float32([[2 * index, 0, 2 * index + 1, 1] for index in range(count)])


def test_the_reference_on_a_worked_example():
    boxes = np.float32([[[0, 0, 10, 10], [10, 9, 0, 0], [20, 20, 30, 30]]])
    scores = np.float32([[[0.75, 0], [0.5, 0.625], [0.25, 0.375]]])
    options = {"iou_threshold": 0.5, "score_threshold": 0.25, "max_detections": 4}
    assert [output[0].tolist() for output in reference.batched_nms(boxes, scores, **options)] == [
        [[0, 0, 10, 10], [0, 0, 10, 9], [20, 20, 30, 30], [0, 0, 0, 0]],
        [0.75, 0.625, 0.375, 0],
        [0, 1, 1, 0],
        3,
    ]
    assert reference.batched_nms(boxes, scores, across_classes=True, **options)[1].tolist() == [[0.75, 0.375, 0, 0]]


@per_class_and_across
@every_format
def test_matches_the_reference(run_case, across_classes, box_format):
    rng = np.random.default_rng(1)
    for shape, iou, threshold, most in [
        ((2, 1, 1), 0.5, -1, 3),
        ((2, 33, 3), 0.25, 0.5, 100),
        ((1, 64, 5), 0, -np.inf, 100),
        ((1, 50, 2), 1, 0, 7),
        ((1, 700, 3), 0.125, 0, 40),
    ]:
        case = make_case(*random_inputs(rng, shape, box_format), iou, threshold, most, across_classes, box_format)
        case.check(run_case(case))


@every_format
@pytest.mark.parametrize("iou_threshold", [0, 1 / 3, 0.45])
def test_keeps_the_same_boxes_as_onnxruntime(run_case, box_format, iou_threshold):
    """Tenths round in FP32, so pairs at the threshold fall on one side or the other by their last bit."""
    boxes, scores = random_inputs(np.random.default_rng(2), (1, 120, 2), box_format)
    boxes *= np.float32(0.1)
    case = make_case(boxes, scores, iou_threshold, 0.125, 240, box_format=box_format)
    theirs = sorted((-scores[0, box, label], box, label) for _, label, box in stock_nms(case)())
    kept_boxes, kept_scores, classes, (count,) = run_case(case)
    assert list(zip(-kept_scores[0, :count], classes[0], strict=False)) == [(s, label) for s, _, label in theirs]
    first, second = np.split(boxes[0, [box for _, box, _ in theirs]], 2, axis=1)
    centers = first if box_format == "center" else (first + second) / 2
    np.testing.assert_allclose((kept_boxes[0, :count, :2] + kept_boxes[0, :count, 2:]) / 2, centers, atol=1e-6)


@per_class_and_across
@pytest.mark.parametrize("order", ["rising", "falling", "tied"])
def test_finds_boxes_behind_thousands_of_suppressed_ones(run_case, across_classes, order):
    """More candidates than CUDA's pile holds share each box, so every box takes a round of its own."""
    boxes = apart(3).repeat(1100, axis=0)[None]
    ranks = {"rising": np.arange(3300), "falling": -np.arange(3300), "tied": np.zeros(3300)}[order]
    case = make_case(boxes, np.float32(ranks).reshape(1, -1, 1), 0.5, -np.inf, 5, across_classes)
    assert case.expected[3] == [3]
    case.check(run_case(case))


@pytest.mark.parametrize("class_count", [20, 21], ids=["packed", "scalar"])
def test_more_scores_than_one_step_loads(run_case, class_count):
    boxes, scores = random_inputs(np.random.default_rng(3), (1, 1701, class_count))
    scores[0, -1, -1] = 2
    case = make_case(boxes, scores, 0.25, 0.875, 30)
    case.check(run_case(case))


def test_more_detections_than_one_shortlist(run_case):
    scores = np.random.default_rng(4).random((1, 530, 1), np.float32)
    case = make_case(apart(530)[None], scores, 0.5, -1, 600)
    assert case.expected[3] == [530]
    case.check(run_case(case))


def test_ties_go_to_the_earlier_box_and_then_the_earlier_class(run_case):
    scores = np.float32([[[-0.0, 0.0], [0.0, -0.0]]])
    boxes, _, classes, _ = run_case(make_case(apart(2)[None], scores, 0.5, -1, 4))
    assert (boxes[0, :, 0].tolist(), classes[0].tolist()) == ([0, 0, 2, 2], [0, 1, 0, 1])


@per_class_and_across
@every_format
def test_nan_scores_and_boxes_that_are_not_finite_are_ignored(run_case, across_classes, box_format):
    boxes, scores = random_inputs(np.random.default_rng(5), (1, 40, 3), box_format)
    for index in range(12):
        boxes[0, index, index % 4] = [np.nan, np.inf, -np.inf][index // 4]
    scores[0, :12] = 2
    scores[0, 12::2, 0] = scores[0, 12::3, 1:] = np.nan
    outputs = run_case(make_case(boxes, scores, 0.5, 0, 100, across_classes, box_format))
    clean = boxes[:, 12:], np.nan_to_num(scores[:, 12:], nan=-1)
    make_case(*clean, 0.5, 0, 100, across_classes, box_format).check(outputs)


@per_class_and_across
@pytest.mark.parametrize("shape", [(0, 3, 2), (2, 0, 2), (2, 3, 0)])
def test_empty_tensors(run_case, across_classes, shape):
    case = make_case(np.ones((*shape[:2], 4), np.float32), np.ones(shape, np.float32), across_classes=across_classes)
    outputs = run_case(case)
    case.check(outputs)
    assert not any(output.any() for output in outputs)


def test_scores_that_are_not_aligned_for_vector_loads(run_case):
    scores = np.random.default_rng(6).random(17, np.float32)[1:].reshape(1, 4, 4)
    case = make_case(apart(4)[None], scores)
    case.check(run_case(case))
