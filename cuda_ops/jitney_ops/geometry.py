"""Where ResizeNormalize puts a picture, in the integer arithmetic of its kernels (csrc/resize_normalize/geometry.h)."""

from typing import NamedTuple


class Placement(NamedTuple):
    """The scaled picture's rectangle in the output. `top` or `left` is negative where the picture is cropped."""

    top: int
    left: int
    scaled_height: int
    scaled_width: int


def letterbox_placement(picture_height: int, picture_width: int, height: int, width: int) -> Placement:
    """Where `fit="letterbox"` puts a picture in an output of `height` by `width`."""
    if picture_width * height >= picture_height * width:
        return _centered(_rounded_side(width * picture_height, picture_width), width, height, width)
    return _centered(height, _rounded_side(height * picture_width, picture_height), height, width)


def placement(
    picture_height: int, picture_width: int, height: int, width: int, fit: str, shortest_edge: int = 0
) -> Placement:
    if fit == "stretch":
        return Placement(0, 0, height, width)
    if fit == "center":
        return _centered(picture_height, picture_width, height, width)
    if fit == "letterbox":
        return letterbox_placement(picture_height, picture_width, height, width)
    box_height, box_width = shortest_edge or height, shortest_edge or width
    if picture_width * box_height >= picture_height * box_width:
        return _centered(box_height, box_height * picture_width // picture_height, height, width)
    return _centered(box_width * picture_height // picture_width, box_width, height, width)


def _rounded_side(numerator: int, denominator: int) -> int:
    return max(1, (2 * numerator + denominator) // (2 * denominator))


def _centered(scaled_height: int, scaled_width: int, height: int, width: int) -> Placement:
    # Rounding towards zero leaves an odd pixel at the bottom or right, whether it is cropped or padded.
    return Placement(int((height - scaled_height) / 2), int((width - scaled_width) / 2), scaled_height, scaled_width)
