"""Transformers' image processors: what each does where its file is silent. The tests compare these with the library."""

from typing import Any

from jitney_runtime.tasks.recipe import IMAGENET_MEAN, IMAGENET_STD

_LANCZOS, _BILINEAR, _BICUBIC = 1, 2, 3
_HALVES = {"do_normalize": True, "image_mean": 0.5, "image_std": 0.5}
_IMAGENET = {"do_normalize": True, "image_mean": IMAGENET_MEAN, "image_std": IMAGENET_STD}
_OPENAI = {
    "do_normalize": True,
    "image_mean": (0.48145466, 0.4578275, 0.40821073),
    "image_std": (0.26862954, 0.26130258, 0.27577711),
}


def _square(side: int, resample: int) -> dict[str, Any]:
    return {"size": {"height": side, "width": side}, "resample": resample}


def _shortest(edge: int, resample: int) -> dict[str, Any]:
    return {"size": {"shortest_edge": edge}, "resample": resample, "default_to_square": False}


def _crop(side: int) -> dict[str, Any]:
    return {"do_center_crop": True, "crop_size": side}


_CLIP = _shortest(224, _BICUBIC) | _crop(224) | _OPENAI
_MOBILENET = _shortest(256, _BILINEAR) | _crop(224) | _HALVES
_DETR = _shortest(800, _BILINEAR) | _IMAGENET | {"size": {"shortest_edge": 800, "longest_edge": 1333}}
_DETR |= {"max_size": 1333, "do_pad": True}
_MASKFORMER = _DETR | {"max_size": None, "size_divisor": 32}

# By the class's name, less ImageProcessor. A field that is not in the base class applies only where it is listed.
DEFAULTS: dict[str, dict[str, Any]] = {
    "Beit": _square(224, _BICUBIC) | _HALVES | {"crop_size": 224},
    "Bit": _CLIP,
    "Blip": _square(384, _BICUBIC) | _OPENAI,
    "Chameleon": _shortest(512, _LANCZOS)
    | _crop(512)
    | {"rescale_factor": 0.0078, "do_normalize": True, "image_mean": 1, "image_std": 1},
    "ChineseCLIP": _CLIP,
    "CLIP": _CLIP | {"use_square_size": False},
    "ConditionalDetr": _DETR,
    "ConvNext": _shortest(384, _BICUBIC) | _HALVES | {"crop_pct": 224 / 256},
    "DeformableDetr": _DETR,
    "DeiT": _square(256, _BICUBIC) | _crop(224) | _HALVES,
    "DepthPro": _square(1536, _BILINEAR) | _HALVES,
    "Detr": _DETR,
    "DINOv3ViT": _square(224, _BILINEAR) | _IMAGENET,
    "DPT": _square(384, _BICUBIC) | _HALVES | {"keep_aspect_ratio": False, "ensure_multiple_of": 1, "size_divisor": 1},
    "EfficientNet": _square(346, _BICUBIC) | _HALVES | {"crop_size": 289, "rescale_offset": False, "include_top": True},
    "Flava": _square(224, _BICUBIC) | _crop(224) | _OPENAI,
    "Gemma3": _square(224, _BILINEAR) | _HALVES | {"do_pan_and_scan": False},
    "GLPN": {"size_divisor": 32},
    "GotOcr2": _square(384, _BICUBIC) | _OPENAI | {"crop_to_patches": False},
    "LayoutLMv3": _square(224, _BILINEAR) | _HALVES,
    "Levit": _shortest(224, _BICUBIC) | _crop(224) | _IMAGENET,
    "Llava": _CLIP,
    "Mask2Former": _MASKFORMER,
    "MaskFormer": _MASKFORMER,
    "MobileNetV1": _MOBILENET,
    "MobileNetV2": _MOBILENET,
    "MobileViT": _shortest(224, _BICUBIC) | _crop(256) | {"do_flip_channel_order": True},
    "OwlViT": _square(768, _BICUBIC) | _OPENAI | {"crop_size": 768},
    "PoolFormer": _shortest(224, _BICUBIC) | _crop(224) | _IMAGENET | {"crop_pct": 0.9},
    "PPChart2Table": _square(1024, _BICUBIC) | _OPENAI,
    "Pvt": _square(224, _BICUBIC) | _IMAGENET,
    "RfDetr": _DETR,
    "RTDetr": _square(640, _BILINEAR) | _IMAGENET | {"do_normalize": False, "default_to_square": False},
    "Sam2": _square(1024, _BILINEAR) | _IMAGENET,
    "Sam3": _square(1008, _BILINEAR) | _HALVES,
    "Segformer": _square(512, _BILINEAR) | _IMAGENET,
    "Siglip": _square(224, _BICUBIC) | _HALVES | {"default_to_square": False},
    "SuperPoint": {"size": {"height": 480, "width": 640}, "default_to_square": False, "do_grayscale": False},
    "TextNet": _shortest(640, _BILINEAR) | _IMAGENET | {"crop_size": 224, "size_divisor": 32},
    "Tipsv2": _square(448, _BILINEAR),
    "Tipsv2Dpt": _square(448, _BILINEAR),
    "ViT": _square(224, _BILINEAR) | _HALVES,
    "Yolos": _DETR,
}
DETECTORS = ("ConditionalDetr", "DeformableDetr", "Detr", "RfDetr", "RTDetr", "Yolos")
MASKFORMERS = ("Mask2Former", "MaskFormer")
# These pass over a field of the base class, whatever it says.
NEVER_CROP = (*DETECTORS, *MASKFORMERS, "DepthPro", "Gemma3", "GLPN", "GotOcr2", "Segformer", "SuperPoint")
NEVER_NORMALIZE = ("MobileViT", "SuperPoint")
NEVER_ANTIALIAS = ("DepthPro", "RfDetr")

# These tile, pad, pair or recolour pictures in ways of their own.
WITH_OTHER_STEPS = """
    Apertus1p5 Aria BridgeTower CHMv2 Cohere2Vision CohereCompass Cosmos3Edge DeepseekOcr2 DeepseekVL DeepseekVLHybrid
    Donut EfficientLoFTR Emu3 Eomt Ernie4_5_VL_Moe Ernie4_5_VLMoe Fuyu Gemma4 Gemma4Unified Glm46V Glm4v Glm5Next Glmga
    GlmImage GraniteDocling GroundingDino HunYuanVL HYV4VL Idefics Idefics2 Idefics3 ImageGPT Inkling Inkling2 Janus
    Kimi_K25 Kosmos2_5 LayoutLMv2 Lfm2Vl LightGlue Llama4 LlavaNext LlavaOnevision MiniCPMOcr MiniCPMV4_6 MiniMaxM3VL
    Mllama Molmo2 MuseGlimmer NemotronH_Omni_Reasoning_V3 NeoMME Nougat OneFormer Ovis2 Ovis2_5 Owlv2 PaddleOCRVL
    Perceiver PerceptionLM Phi4Multimodal PI0 Pix2Struct Pixtral PPDocLayoutV2 PPDocLayoutV3 PPDocLayoutV4 PPFormulaNet
    PPLCNet PPOCRV5ServerDet PPOCRV5ServerRec PPOCRV6SmallRec PromptDepthAnything Qwen2VL Sam Sapiens2 SegGpt Siglip2
    SLANeXt SmolVLM Step3p7 SuperGlue Swin2SR Tvp UltraVBert UnlimitedOcr UVDoc VideoLlama3 VideoLlava VideoMAE Vilt
    VitMatte VitPose Vivit ZoeDepth
""".split()  # noqa: SIM905 (a list would take a line for each)

# Where a file names no processor, config.json's model_type does. Any other has the processor of its own name.
_MODEL_TYPES = {
    "Beit": "data2vec-vision",
    "Bit": "dinov2 dinov2_with_registers focalnet hiera pixio",
    "Blip": "blip-2 instructblip",
    "CLIP": "aimv2 altclip florence2 git groupvit kosmos-2 metaclip_2 mlcd vipllava xclip",
    "ConditionalDetr": "dab-detr",
    "ConvNext": "convnextv2 cvt regnet resnet",
    "DeformableDetr": "lw_detr",
    "Detr": "omdet-turbo table-transformer",
    "Donut": "donut-swin",
    "DPT": "depth_anything",
    "EfficientNet": "align",
    "GotOcr2": "aya_vision internvl qianfan_ocr",
    "MobileViT": "mobilevitv2",
    "Pvt": "pvt_v2",
    "RTDetr": "d_fine deimv2 rt_detr_v2",
    "Segformer": "upernet",
    "ViT": "clipseg dinat ijepa mgp-str swiftformer swin swinv2 trocr vit_mae vit_msn",
}


def _plain(name: str) -> str:
    return name.lower().replace("_", "").replace("-", "")


_BY_PLAIN_NAME = {_plain(name): name for name in (*DEFAULTS, *WITH_OTHER_STEPS)}
_BY_MODEL_TYPE = {kind: name for name, kinds in _MODEL_TYPES.items() for kind in kinds.split()}


def of_class(name: str) -> str | None:
    """From any of its spellings, such as ViTImageProcessorFast and ViTFeatureExtractor."""
    name = name.removesuffix("Fast").removesuffix("Pil")
    return _BY_PLAIN_NAME.get(_plain(name.removesuffix("ImageProcessor").removesuffix("FeatureExtractor")))


def of_model_type(kind: str) -> str | None:
    kind = kind.removesuffix("_vision_model")
    return _BY_MODEL_TYPE.get(kind) or _BY_PLAIN_NAME.get(_plain(kind))
