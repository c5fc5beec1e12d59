"""A library's way to resize and crop a picture, done with Pillow where ResizeNormalize would give other pixels."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from jitney_runtime.core.errors import InvalidRequestError, TooLargeError

if TYPE_CHECKING:
    from PIL import Image

Size = tuple[int, int]  # height, width
Rule = Literal["none", "stretch", "edges", "within", "cover", "contain", "least change"]

# In the order of Pillow's numbers for them.
FILTERS = ("nearest", "lanczos", "bilinear", "bicubic", "box", "hamming")
ALIASED = "bilinear with no antialiasing"
# Pillow keeps a table of weights that grows with a picture's side.
LONGEST_SIDE = 2**16
# A thin picture that keeps its proportions would grow without bound, and a model's memory with it.
MOST_TIMES_THE_USUAL_AREA = 4
# Past this, only the part of a thin picture that the crop keeps is resized.
MOST_TIMES_THE_CROP = 16
_SNAPS: dict[str, Callable[[float], int]] = {"nearest": round, "down": math.floor, "up": math.ceil}
_WORDS = {
    "none": "no resizing",
    "stretch": "stretch to {width}x{height}",
    "edges": "resize the shorter side to {height}",
    "within": "resize to within {width}x{height}",
    "cover": "resize to cover {width}x{height}",
    "contain": "resize to within {width}x{height}",
    "least change": "resize to a width of {width} or a height of {height}, whichever changes it less",
}


@dataclass(frozen=True)
class Resizing:
    rule: Rule
    size: Size = (1024, 1024)  # "edges" has the shorter side twice; for "none" it is only what is usual
    crop: Size | None = None  # of the centre, with padding where the picture is smaller
    filter: str = "bilinear"
    longest_edge: int = 0
    multiple: int = 1  # of each side
    snap: Literal["nearest", "down", "up"] = "nearest"
    crop_rounds_to_even: bool = False  # as in torchvision; Transformers rounds the crop's corner down
    fill: tuple[int, ...] = (0, 0, 0)
    required: Size | None = None  # the model's, where a picture that is not resized must have it

    @property
    def output_size(self) -> Size | None:
        """None if it depends on the picture."""
        return self.crop or self.required or (self.scaled(1, 1) if self.rule == "stretch" else None)

    def scaled(self, height: int, width: int) -> Size:
        """The arithmetic is each library's own, since a pixel more or less moves the whole crop."""
        down, across = self.size[0] / height, self.size[1] / width
        sides: tuple[float, float]
        if self.rule == "none":
            sides = (height, width)
        elif self.rule == "stretch":
            sides = self.size
        elif self.rule == "edges":
            sides = self._by_edges(height, width)
        elif self.rule == "within":
            sides = (int(height * min(down, across)), int(width * min(down, across)))
        elif self.rule == "least change":
            scale = across if abs(1 - across) < abs(1 - down) else down
            sides = (scale * height, scale * width)
        else:
            ratio = (max if self.rule == "contain" else min)(height / self.size[0], width / self.size[1])
            sides = (height / ratio, width / ratio)
        new_height, new_width = (max(1, _SNAPS[self.snap](side / self.multiple)) * self.multiple for side in sides)
        return new_height, new_width

    def _by_edges(self, height: int, width: int) -> Size:
        short, long = sorted((height, width))
        edge: float = self.size[0]
        if self.longest_edge and long / short * edge > self.longest_edge:
            edge = self.longest_edge * short / long
        if round(edge) != short:
            short, long = round(edge), int(edge * long / short)
        return (short, long) if height <= width else (long, short)

    def check(self, height: int, width: int, position: int) -> None:
        """Refuse a picture of this upright size, if it cannot be taken."""
        found = f"picture {position} is {width}x{height}"
        if self.required and (height, width) != self.required:
            needed = f"{self.required[1]}x{self.required[0]}"
            raise InvalidRequestError(f"{found}, and with do_resize false the model takes only {needed}; resize it")
        if max(height, width) > LONGEST_SIDE:
            raise TooLargeError(f"{found}, and this model's limit on a side is {LONGEST_SIDE}")
        output = self.crop or self.scaled(height, width)
        if self.output_size is None and math.prod(output) > self._most_pixels:
            raise TooLargeError(
                f"{found}, so the model would get {output[1]}x{output[0]}, and its limit is {self._most_pixels} "
                "pixels; send a smaller or squarer one, or set image.size in model.yaml"
            )

    @property
    def _most_pixels(self) -> int:
        return MOST_TIMES_THE_USUAL_AREA * self.size[0] * max(self.size[1], self.longest_edge)

    def room(self, sizes: Sequence[Size]) -> int:
        """The most bytes that pictures of these stored sizes take, whichever way up they turn out to be."""
        kept = working = 0
        for size in sizes:
            output = 0
            for height, width in (size, size[::-1]):
                scaled = self.scaled(height, width)
                pixels = math.prod(self.crop if self.crop and self._is_thin(scaled) else scaled)
                pixels = pixels if self.output_size else min(pixels, self._most_pixels)
                output = max(output, math.prod(self.output_size or (pixels,)))
                # Four bytes a pixel: between Pillow's two passes, after them, cropped, and on the way to an array.
                working = max(working, 4 * (max(height * width, pixels) + pixels + 2 * output))
            kept += 3 * output
        return kept + working

    def apply(self, picture: "Image.Image") -> "Image.Image":
        from PIL import Image

        scaled = self.scaled(picture.height, picture.width)
        if self.crop is None:
            return self._resized(picture, scaled, (0, 0, *picture.size))
        top, left = map(self._start, scaled, self.crop)
        if self._is_thin(scaled) and self.rule != "none":
            down, across = picture.height / scaled[0], picture.width / scaled[1]
            first_row, first_column = max(top, 0), max(left, 0)
            rows, columns = map(min, scaled, self.crop)
            right = min((first_column + columns) * across, picture.width)
            bottom = min((first_row + rows) * down, picture.height)
            picture = self._resized(picture, (rows, columns), (first_column * across, first_row * down, right, bottom))
            top, left = min(top, 0), min(left, 0)
        else:
            picture = self._resized(picture, scaled, (0, 0, *picture.size))
        cropped = Image.new("RGB", self.crop[::-1], self.fill)
        cropped.paste(picture, (-left, -top))
        return cropped

    def _is_thin(self, scaled: Size) -> bool:
        return math.prod(scaled) > MOST_TIMES_THE_CROP * math.prod(self.crop or scaled)

    def _start(self, scaled: int, kept: int) -> int:
        """Negative where it is padded."""
        half = (scaled - kept) / 2
        return round(half) if self.crop_rounds_to_even and half > 0 else int(half)

    def _resized(self, picture: "Image.Image", size: Size, box: tuple[float, float, float, float]) -> "Image.Image":
        from PIL import Image

        if size[::-1] == picture.size and box == (0, 0, *picture.size):
            return picture
        if self.filter == ALIASED:
            return picture.transform(size[::-1], Image.Transform.EXTENT, box, Image.Resampling.BILINEAR)
        return picture.resize(size[::-1], FILTERS.index(self.filter), box)

    def __str__(self) -> str:
        words = [_WORDS[self.rule].format(height=self.size[0], width=self.size[1])]
        if self.longest_edge:
            words.append(f"the longer to at most {self.longest_edge}")
        if self.multiple > 1:
            words.append(f"in multiples of {self.multiple}")
        if self.crop:
            words.append(f"then crop to {self.crop[1]}x{self.crop[0]}")
        return ", ".join(words)
