"""Picture files to upright RGB pixels, packed for ResizeNormalize."""

import io
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from jitney_runtime.batching.samples import Packed, Style
from jitney_runtime.datatypes import Array, Tensors
from jitney_runtime.errors import InvalidRequestError, TooLargeError, shorten

if TYPE_CHECKING:
    from PIL import Image

# Not everything that Pillow reads: some of its other formats start programs.
FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "AVIF")
# One request's pictures together may have this many times the limit on one.
PICTURES_AT_THE_LIMIT = 3


@dataclass(frozen=True)
class PictureReader:
    pixels: str  # the inputs' names
    table: str

    def read(self, files: Sequence[bytes], max_megapixels: float) -> list[Tensors]:
        """Every size is checked before any picture is decoded."""
        from PIL import Image

        pictures = []
        for position, file in enumerate(files):
            with _blamed_on(position):
                pictures.append(picture := Image.open(io.BytesIO(file), formats=FORMATS))
            if picture.width * picture.height > max_megapixels * 1e6:
                size = f"{picture.width}x{picture.height}"
                raise TooLargeError(f"picture {position} is {size}, and the limit is {max_megapixels:g} megapixels")
        total, limit = sum(each.width * each.height for each in pictures) / 1e6, PICTURES_AT_THE_LIMIT * max_megapixels
        if total > limit:
            raise TooLargeError(
                f"the pictures have {total:g} megapixels in all, and the limit is {limit:g}; send fewer"
            )
        tensors = []
        for position, picture in enumerate(pictures):
            with _blamed_on(position), picture:
                tensors.append(self._pack([_upright_rgb(picture)]))
            picture.close()  # frees Pillow's copy
        return tensors

    @property
    def packed(self) -> Packed:
        return Packed(self.table, (self.pixels,), self._sample)

    def _sample(self, rows: int, style: Style, random: np.random.Generator) -> Tensors:
        darkest, lightest = {"large": (255, 255), "zero": (0, 0)}.get(style, (0, 255))
        sizes = random.integers(200, 300, (rows, 2))
        return self._pack([random.integers(darkest, lightest, (*size, 3), np.uint8, endpoint=True) for size in sizes])

    def _pack(self, pictures: Sequence[Array]) -> Tensors:
        offsets = np.cumsum([0, *(each.size for each in pictures)])
        table = [(offset, *each.shape[:2]) for offset, each in zip(offsets, pictures, strict=False)]
        pixels = pictures[0].ravel() if len(pictures) == 1 else np.concatenate([each.ravel() for each in pictures])
        return {self.pixels: pixels, self.table: np.array(table, np.int64)}


def _upright_rgb(picture: "Image.Image") -> Array:
    from PIL import ImageOps

    ImageOps.exif_transpose(picture, in_place=True)
    if picture.mode.startswith("I"):
        # Pillow's own conversion would clip 16 bits to 255, and leave the picture white.
        grey = ((np.asarray(picture).astype(np.int32).clip(0, 65535) + 128) // 257).astype(np.uint8)
        return np.repeat(grey[..., None], 3, axis=2)
    if picture.mode == "F":
        raise ValueError("floating-point pixels have no agreed range")
    picture.info.pop("transparency", None)
    return np.asarray(picture if picture.mode == "RGB" else picture.convert("RGB"))


@contextmanager
def _blamed_on(position: int) -> Iterator[None]:
    from PIL import Image, UnidentifiedImageError

    try:
        yield
    except Image.DecompressionBombError as error:
        raise TooLargeError(f"picture {position} is far over the limit on megapixels") from error
    except UnidentifiedImageError as error:
        raise InvalidRequestError(
            f"picture {position} is not one of {', '.join(FORMATS)}; with curl, send it with --data-binary, not -d"
        ) from error
    except Exception as error:  # a damaged file can raise almost anything inside a decoder
        raise InvalidRequestError(f"picture {position} cannot be decoded: {shorten(str(error), 200)}") from error
