"""Image models, between their convolutions."""

from .layers import relu, standardised
from .program import BF16, F32, Kind, program


@program(Kind.LAYOUT, "bf16 ~12 ~256:4 ~135 ~240", aim_us=145)
def pixel_shuffle(o, x):
    n, c, h, w = x.shape
    cells = o.permute(x.reshape(n, c // 4, 2, 2, h, w), (0, 1, 4, 2, 5, 3))
    return cells.reshape(n, c // 4, 2 * h, 2 * w) * 2.0


@program(Kind.LAYOUT, "u8 ~250 ~299 ~299 3 <256", "f32 3 +", "f32 3 +")
def image_to_tensor(o, pixels, mean, std):
    x = o.permute(o.cast(pixels, F32) / 255.0, (0, 3, 1, 2))
    return o.cast((x - mean[:, None, None]) / std[:, None, None], BF16).reshape(len(pixels), -1)


@program(Kind.STENCIL, "bf16 ~200 ~56:7 ~56:7 96")
def shifted_windows(o, x):
    """Swin's cyclic shift and partition."""
    n, h, w, c = x.shape
    x = o.roll(x, (-3, -3), (1, 2)).reshape(n, h // 7, 7, w // 7, 7, c)
    return o.permute(x, (0, 1, 3, 2, 4, 5)).reshape(-1, 49, c)


@program(Kind.PIECES, "bf16 ~120 176 ~28 ~28", *["bf16 ~120 48 ~28 ~28"] * 7, "f32 512", "f32 512")
def dense_block_input(o, *args):
    *features, scale, shift = args
    x = o.cast(o.cat(features, 1), F32)
    return o.cast(relu(o, x * scale[:, None, None] + shift[:, None, None]), BF16)


@program(Kind.INTERLEAVING, "f32 ~48 ~182403 4", "f32 ~182403 4 +")
def decode_boxes(o, deltas, anchors):
    x = anchors[:, 0] + 0.1 * deltas[..., 0] * anchors[:, 2]
    y = anchors[:, 1] + 0.1 * deltas[..., 1] * anchors[:, 3]
    w = anchors[:, 2] * o.exp(0.2 * deltas[..., 2])
    h = anchors[:, 3] * o.exp(0.2 * deltas[..., 3])
    return o.stack([x - w / 2, y - h / 2, x + w / 2, y + h / 2], -1).reshape(-1, 4)


@program(Kind.WINDOWS, "bf16 ~96 ~96 56 56", "bf16 ~96 1 7 7", aim_us=150)
def depthwise_7x7(o, x, w):
    return o.conv(x, w, 1, 3)


@program(Kind.POOLING, "f32 ~96 ~64 112 112", "f32 ~96 ~64 56 56", gradients=1, aim_us=450)
def max_pool(o, x):
    return o.max_pool(x, 3, 2, 1)


@program(Kind.POOLING, "f32 ~72 ~288 35 35", "f32 ~72 ~288 35 35", gradients=1)
def inception_pool(o, x):
    return o.avg_pool(x, 3, 1, 1)


@program(Kind.POOLING, "bf16 ~60 ~144 75 75", "bf16 ~144 1 3 3", "bf16 ~60 ~144 38 38", gradients=2)
def strided_depthwise(o, x, w):
    return o.conv(x, w, 2, 1)


@program(
    Kind.COLUMNS,
    "bf16 ~96 ~56 ~56 192",
    "f32 192",
    "bf16 ~96 ~56 ~56 192",
    gradients=2,
    aim_us=360,
)
def batch_norm_nhwc(o, x, w):
    return o.cast(relu(o, standardised(o, o.cast(x, F32), (0, 1, 2)) * w), BF16)


@program(Kind.STRIDED, "f32 ~12 150 ~160 ~160", aim_us=150)
def softmax_columns(o, x):
    return o.softmax(x, 1)


@program(Kind.STRIDED, "bf16 ~100 192 ~45 ~45", "f32 192", "bf16 ~100 192 ~45 ~45", gradients=2)
def channel_norm(o, x, w):
    """ConvNeXt's LayerNorm with the channels first."""
    return o.cast(standardised(o, o.cast(x, F32), 1) * w[:, None, None], BF16)


@program(Kind.TWO_AXES, "f32 ~90 ~240 38 38")
def coordinate_gate(o, x):
    """Coordinate attention, without its small convolution."""
    return x * o.sigmoid(o.mean(x, 3, True)) * o.sigmoid(o.mean(x, 2, True))
