"""Picture files to upright RGB pixels, packed for ResizeNormalize or else resized here."""

import io
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from jitney_runtime.core.datatypes import Array, Tensors
from jitney_runtime.core.errors import InvalidRequestError, TooLargeError, shorten
from jitney_runtime.core.room import require_room
from jitney_runtime.core.tasks.resizing import Resizing

if TYPE_CHECKING:
    from PIL import Image

# Not everything that Pillow reads: some of its other formats start programs.
FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "AVIF")
# One request's pictures together may have this many times the limit on one.
PICTURES_AT_THE_LIMIT = 3
# A PNG's comments are compressed, so a tiny file can hold far more of them than of pixels.
MAX_TEXT_BYTES = 2**27
# Beside the three that are kept: Pillow's own picture, a converted or turned one, and the pieces that it hands over.
DECODING_BYTES_A_PIXEL = 11
CURL_ADVICE = "; with curl, send it with --data-binary, not -d"
ORIENTATION_TAG = 0x0112
_TURNS = dict(
    enumerate(
        ["FLIP_LEFT_RIGHT", "ROTATE_180", "FLIP_TOP_BOTTOM", "TRANSPOSE", "ROTATE_270", "TRANSVERSE", "ROTATE_90"], 2
    )
)


@dataclass(frozen=True)
class PictureReader:
    kind: ClassVar[str] = "pictures"

    pixels: str  # the inputs' names
    table: str  # each picture's offset, height and width
    resizing: Resizing | None = None  # None: the graph resizes

    def read(self, files: Sequence[bytes], max_megapixels: float) -> list[Tensors]:
        """Every size is checked before any picture is decoded."""
        total, largest, limit, text_bytes = 0.0, 0, PICTURES_AT_THE_LIMIT * max_megapixels, _TextBudget()
        sizes = []
        for position, file in enumerate(files):
            with _opened(file, position, text_bytes) as picture:
                width, height = picture.size
            sizes.append((height, width))
            if width * height > max_megapixels * 1e6:
                raise TooLargeError(
                    f"picture {position} is {width}x{height}, and the limit is {max_megapixels:g} megapixels"
                )
            total, largest = total + width * height / 1e6, max(largest, width * height)
        if total > limit:
            raise TooLargeError(
                f"the pictures have {total:g} megapixels in all, and the limit is {limit:g}; send fewer"
            )
        kept = self.resizing.room(sizes) + 3 * largest if self.resizing else int(3e6 * total)
        require_room(kept + DECODING_BYTES_A_PIXEL * largest)
        tensors, text_bytes = [], _TextBudget()
        for position, file in enumerate(files):
            with _opened(file, position, text_bytes) as picture:
                upright = _upright_rgb(picture)
                if self.resizing:
                    tensors.append(self.resized(upright, position))
                else:
                    tensors.append(self.pack([np.asarray(upright)]))
        return tensors

    def resized(self, picture: "Image.Image", position: int = 0) -> Tensors:
        assert self.resizing is not None
        self.resizing.check(picture.height, picture.width, position)
        table = np.array([(0, picture.height, picture.width)], np.int64)
        return {self.pixels: np.asarray(self.resizing.apply(picture))[None], self.table: table}

    def pack(self, pictures: Sequence[Array]) -> Tensors:
        offsets = np.cumsum([0, *(each.size for each in pictures)])
        table = [(offset, *each.shape[:2]) for offset, each in zip(offsets, pictures, strict=False)]
        pixels = pictures[0].ravel() if len(pictures) == 1 else np.concatenate([each.ravel() for each in pictures])
        return {self.pixels: pixels, self.table: np.array(table, np.int64)}


def _upright_rgb(picture: "Image.Image") -> "Image.Image":
    from PIL import Image

    picture.load()
    picture.info.pop("transparency", None)
    # Only this tag is read: cameras' other tags are often malformed, and a picture with unreadable ones is still good.
    orientation = None
    with suppress(Exception):
        orientation = picture.getexif().get(ORIENTATION_TAG)
    if orientation in _TURNS:
        picture = picture.transpose(Image.Transpose[_TURNS[orientation]])
    if picture.mode.startswith("I"):
        # Pillow's own conversion would clip 16 bits to 255, and leave the picture white.
        grey = ((np.asarray(picture).astype(np.int32).clip(0, 65535) + 128) // 257).astype(np.uint8)
        return Image.fromarray(grey).convert("RGB")
    if picture.mode == "F":
        raise ValueError("floating-point pixels have no agreed range")
    return picture if picture.mode == "RGB" else picture.convert("RGB")


class _TextBudget:
    left = MAX_TEXT_BYTES


@contextmanager
def _opened(file: bytes, position: int, budget: _TextBudget) -> Iterator["Image.Image"]:
    from PIL import Image, UnidentifiedImageError

    try:
        with Image.open(io.BytesIO(file), formats=FORMATS) as picture:
            yield picture
            budget.left -= sum(len(value) for value in picture.info.values() if isinstance(value, str | bytes))
    except (InvalidRequestError, TooLargeError):
        raise
    except Image.DecompressionBombError as error:
        raise TooLargeError(f"picture {position} is far over the limit on megapixels") from error
    except UnidentifiedImageError as error:
        raise InvalidRequestError(f"picture {position} is not one of {', '.join(FORMATS)}{CURL_ADVICE}") from error
    except Exception as error:  # a damaged file can raise almost anything inside a decoder
        raise InvalidRequestError(f"picture {position} cannot be decoded: {shorten(str(error), 200)}") from error
    if budget.left < 0:
        raise TooLargeError(f"the pictures' metadata inflates to more than the limit of {MAX_TEXT_BYTES} bytes")
