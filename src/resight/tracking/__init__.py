"""Person detection, and tracking within one video."""

DEFAULT_DETECTOR = "facebook/detr-resnet-50"
