"""How a picture becomes a model's input: from model.yaml, else its library's files, else the usual values."""

from dataclasses import dataclass, replace
from typing import Any

from jitney_runtime.config.model_yaml import ImageConfig
from jitney_runtime.core.errors import LoadError
from jitney_runtime.core.signature import VARIABLE, TensorSpec
from jitney_runtime.core.tasks.resizing import Resizing, Size
from jitney_runtime.tasks import processors, timm_config
from jitney_runtime.tasks.context import Context
from jitney_runtime.tasks.fields import RefusedError
from jitney_runtime.tasks.recipe import Recipe

IMAGENET_CROP_SHARE = 0.875
_UNCHANGED = {"divide_by": 1, "mean": (0, 0, 0), "std": (1, 1, 1)}
_OF_THE_OP = ("bilinear", "bicubic")
_FITS = {"none": "center", "edges": "crop", "cover": "crop", "contain": "letterbox"}


@dataclass(frozen=True)
class Preprocessing:
    height: int  # where it depends on the picture, that of a square one
    width: int
    fit: str
    shortest_edge: int
    filter: str
    divide_by: float
    mean: tuple[float, ...]
    std: tuple[float, ...]
    fill: float
    channels: str
    layout: str
    origin: str
    resizing: Resizing | None  # the reader's, where ResizeNormalize would give other pixels than the library
    recipe: Recipe | None  # the library's, unless model.yaml says how pictures are fitted

    def misfit(self, why: str) -> LoadError:
        """Of a task that cannot use this fit. The owner's fails the load, and a library's is refused."""
        return RefusedError(self.recipe.file, *self.recipe.sized_by, f"but {why}") if self.recipe else LoadError(why)

    def __str__(self) -> str:
        resized = f" after resizing the shorter side to {self.shortest_edge}" if self.shortest_edge else ""
        geometry = f"{self.resizing}" if self.resizing else f"{self.fit} to {self.width}x{self.height}{resized}"
        mean, std = (", ".join(f"{level:g}" for level in levels) for levels in (self.mean, self.std))
        return (
            f"pictures, from {self.origin}: {geometry}, {self.filter}{' in Pillow' if self.resizing else ''}, "
            f"{self.channels}, {self.layout}, (level / {self.divide_by:g} - [{mean}]) / [{std}]"
        )


def is_published(context: Context) -> bool:
    """Whether a library's files describe the model's pictures."""
    return bool(processors.settings(context)[1] or timm_config.settings(context))


def resolve(context: Context, spec: TensorSpec, usual: dict[str, Any], whose: str) -> Preprocessing:
    """`usual` stands in for a library's files."""
    owners = (context.config.image or ImageConfig()).model_dump(exclude_none=True)
    shape = spec.shape or ()
    layout = owners.get("layout", "nhwc" if shape[3] == 3 and shape[1] != 3 else "nchw").upper()
    declared = (shape[2], shape[3]) if layout == "NCHW" else (shape[1], shape[2])
    recipe = _published(context, owners, declared)
    if recipe and "shortest_edge" in owners:
        owners.setdefault("fit", "crop")
    resizing = _laid_over(recipe, owners, declared) if recipe else None
    fallback: dict[str, Any]
    if recipe:
        fallback = recipe.levels | {"filter": recipe.filter} | _nearest_fit(resizing)
    else:
        fallback = ImageConfig.model_validate(usual).model_dump(exclude_none=True)
    is_bytes = spec.datatype.name == "UINT8"
    chosen: dict[str, Any] = fallback | (_UNCHANGED if is_bytes else {}) | owners
    if is_bytes and any(chosen[name] != value for name, value in _UNCHANGED.items()):
        raise LoadError("the model takes UINT8 levels, so image.divide_by, mean and std cannot apply")

    stated = owners.get("size") or (fallback.get("size") if recipe else None)
    size = stated or tuple(
        fixed if fixed > 0 else free for fixed, free in zip(declared, chosen.get("size", declared), strict=True)
    )
    if not spec.accepts((max(shape[0], 1), *((3, *size) if layout == "NCHW" else (*size, 3)))) or VARIABLE in size:
        problem = f"pictures of {list(size)} in {layout} do not fit {spec}; set image.size in model.yaml"
        if recipe and not owners.keys() & {"size", "layout"}:
            raise RefusedError(recipe.file, *recipe.sized_by, f"but {problem}")
        raise LoadError(problem)
    if "shortest_edge" in owners and chosen["fit"] != "crop":
        raise LoadError(f"image.shortest_edge is for the fit crop, not {chosen['fit']}")
    is_resized_by_owner = "size" in owners or "fit" in owners
    edge = owners.get("shortest_edge") or (0 if is_resized_by_owner else fallback.get("shortest_edge", 0))
    if not (edge or recipe or is_resized_by_owner) and chosen["fit"] == "crop" and size[0] == size[1]:
        edge = int(size[0] / IMAGENET_CROP_SHARE)
    filter = chosen.get("filter", "bilinear")
    if resizing is None or is_resized_by_owner or "shortest_edge" in owners or _is_the_ops(resizing):
        resizing = None if filter in _OF_THE_OP else _like_the_op(chosen["fit"], (size[0], size[1]), edge)
    if resizing:
        fill = (round(owners["fill"]),) * 3 if "fill" in owners else resizing.fill
        resizing = replace(resizing, filter=filter, fill=fill)
    source = recipe.file if recipe else f"{whose} usual values"
    return Preprocessing(
        *(size[0], size[1], chosen["fit"], edge, filter),
        *(chosen["divide_by"], tuple(chosen["mean"]), tuple(chosen["std"]), chosen.get("fill", 0)),
        channels=chosen.get("channels", "rgb").upper(),
        layout=layout,
        origin=f"model.yaml, then {source}" if owners else source,
        resizing=resizing,
        recipe=None if "fit" in owners else recipe,
    )


def _published(context: Context, owners: dict[str, Any], declared: Size) -> Recipe | None:
    try:
        # As in Transformers, a processor's own file comes first.
        return processors.read(context, owners) or timm_config.read(context, declared)
    except RefusedError:
        if not {"fit", "mean", "std"} <= owners.keys():
            raise
        return None


def _laid_over(recipe: Recipe, owners: dict[str, Any], declared: Size) -> Resizing | None:
    """The recipe's resizing, as far as the graph's own size allows. None stretches to that size."""
    resizing = recipe.resizing
    if resizing is None:
        return None
    size = resizing.output_size
    if all(fixed == VARIABLE or (size and size[axis] == fixed) for axis, fixed in enumerate(declared)):
        return resizing
    if "size" in owners:
        return resizing
    if "fit" in owners or (resizing.rule == "stretch" and not resizing.crop and not recipe.is_size_stated):
        return None
    if size is None and resizing == Resizing("none") and VARIABLE not in declared:
        return replace(resizing, required=declared)
    if size is None:
        why = "so each picture keeps its proportions, but the graph takes one size; export it with a variable height "
        raise RefusedError(recipe.file, *recipe.sized_by, f"{why}and width, or set image.fit in model.yaml")
    return resizing


def _nearest_fit(resizing: Resizing | None) -> dict[str, Any]:
    """In model.yaml's terms, which its own keys are laid over."""
    if resizing is None:
        return {"fit": "stretch"}
    size = resizing.output_size or resizing.scaled(*resizing.size)
    fit = _FITS.get(resizing.rule, "stretch") if resizing.crop else "stretch"
    return {"fit": fit, "size": size, "shortest_edge": resizing.size[0] if fit == "crop" else 0}


def _is_the_ops(resizing: Resizing) -> bool:
    if resizing.rule == "stretch":
        return resizing.crop in (None, resizing.scaled(1, 1))
    is_plain = resizing.multiple == 1 and not resizing.longest_edge and not resizing.crop_rounds_to_even
    return resizing.rule in ("none", "edges") and resizing.crop is not None and is_plain


def _like_the_op(fit: str, size: Size, edge: int) -> Resizing:
    """For a filter that the op lacks."""
    if fit == "crop":
        return Resizing("edges", (edge, edge), size) if edge else Resizing("cover", size, size)
    if fit == "stretch":
        return Resizing("stretch", size)
    return Resizing("contain" if fit == "letterbox" else "none", size, size)
