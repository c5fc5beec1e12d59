"""Files of picture settings, by case. It imports no library, so that the tests can list the cases too."""

FOLLOWED = [
    *("Beit", "Bit", "Blip", "Chameleon", "ChineseCLIP", "CLIP", "ConditionalDetr", "ConvNext", "DeformableDetr"),
    *("DeiT", "DepthPro", "Detr", "DINOv3ViT", "DPT", "EfficientNet", "Flava", "GLPN", "Levit", "Llava", "MobileNetV1"),
    *("MobileNetV2", "MobileViT", "OwlViT", "PoolFormer", "PPChart2Table", "Pvt", "RfDetr", "RTDetr", "Sam2", "Sam3"),
    *("Segformer", "Siglip", "TextNet", "Tipsv2", "Tipsv2Dpt", "ViT", "Yolos"),
    *("Gemma3", "GotOcr2", "LayoutLMv3", "Mask2Former", "MaskFormer", "SuperPoint"),
]


def named(kind, **fields):
    return {"preprocessor_config.json": {"image_processor_type": f"{kind}ImageProcessor", **fields}}


def legacy(kind, **fields):
    return {"preprocessor_config.json": {"feature_extractor_type": f"{kind}FeatureExtractor", **fields}}


def sides(height, width):
    return {"height": height, "width": width}


PROCESSORS = {
    **{kind: named(kind) for kind in FOLLOWED},
    **{
        f"{kind}-legacy": legacy(kind, size=48, crop_size=41)
        for kind in ("Beit", "CLIP", "ConvNext", "DeiT", "Levit", "MobileViT", "PoolFormer", "Siglip", "ViT")
    },
    **{f"resample-{number}": named("CLIP", size=40, crop_size=33, resample=number) for number in (0, 1)},
    "LayoutLMv3": named("LayoutLMv3", apply_ocr=False),
    "divisor": named("Mask2Former", size=sides(50, 70), size_divisor=16),
    "max-size": legacy("Detr", size=60, max_size=110),
    "within": named("RTDetr", size={"max_height": 50, "max_width": 70}),
    "list-size": named("ViT", size=[20, 30], image_mean=0.2, image_std=[0.3]),
    "nulls": named("CLIP", size=sides(20, 30), do_center_crop=None, do_normalize=None),
    "no-rescale": named("ViT", size=24, do_rescale=False),
    "no-resize": named("ViT", do_resize=False, rescale_factor=0.01),
    "only-crop": named("CLIP", do_resize=False, crop_size=sides(61, 90)),
    "square": named("CLIP", use_square_size=True, crop_size=101),
    "padded-crop": named("Beit", size=sides(20, 50), do_center_crop=True, crop_size=33),
    "offset": named("EfficientNet", size=30, rescale_offset=True, rescale_factor=1 / 127.5, image_std=[0.3, 0.4, 0.5]),
    "no-top": named("EfficientNet", size=32, include_top=False, resample=0),
    "rgb": named("MobileViT", size=30, crop_size=24, do_flip_channel_order=False, do_normalize=True),
    "proportions": named("DPT", size=sides(518, 518), keep_aspect_ratio=True, ensure_multiple_of=14),
    "multiple": named("DPT", size=sides(50, 75), ensure_multiple_of=16, do_pad=True, size_divisor=8),
    "idle-fields": named("ViT", size=24, do_pad=True, keep_aspect_ratio=True, crop_pct=0.5, crop_size=9),
    "by-model-type": {"preprocessor_config.json": {"size": 32}, "config.json": {"model_type": "resnet"}},
    "nested-first": {
        **named("ViT", size=24),
        "processor_config.json": {"image_processor": {"image_processor_type": "SiglipImageProcessorFast"}},
    },
}

HALVES = {"mean": [0.5] * 3, "std": [0.5] * 3}
TIMM = {
    "timm-defaults": {"tag": "any"},
    "timm-squash": {"input_size": [3, 299, 299], "crop_pct": 1.0, "crop_mode": "squash", **HALVES},
    "timm-squash-crop": {"input_size": [3, 40, 40], "crop_pct": 0.85, "crop_mode": "squash"},
    "timm-border": {"input_size": [3, 40, 40], "crop_pct": 0.9, "crop_mode": "border", "interpolation": "box"},
    "timm-oblong": {"input_size": [3, 48, 30], "crop_pct": 0.95, "interpolation": "bilinear"},
    "timm-test-size": {"input_size": [3, 33, 33], "test_input_size": [3, 64, 64], "test_crop_pct": 1.0},
    "timm-padded": {"input_size": [3, 40, 40], "crop_pct": 1.15, "interpolation": "hamming"},
}
