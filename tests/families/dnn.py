import ferrum_numba as fn
from ferrum_numba.dnn import scaled_dot_product_attention_backward as attention_backward


def in_four_bits(x):
    return fn.dnn.Quantized("int4", x.view("u1")[:, : x.shape[1] // 2], x[:, :4])


FAMILIES = {
    "window_of_taps": (lambda x: fn.dnn.max_pool2d(x, 3, 2, 1), (4, 8, 20, 20), "f4"),
    "normalize_sets": (lambda x: fn.dnn.layer_norm(x, (20000,), x[0]), (9, 20000), "f4"),
    **dict.fromkeys(
        ("tiled_attention", "join_attention"),
        (lambda x: fn.dnn.scaled_dot_product_attention(x[:1], x, x), (999, 16), "f2"),
    ),
    **dict.fromkeys(
        ("attention_summaries", "hopper_attention"),
        (lambda x: attention_backward(x, x, x, x, x, x.view("f4")[:, 0]), (99, 16), "f2"),
    ),
    "attention_by_rows": (lambda x: fn.dnn.scaled_dot_product_attention(x, x, x), (9, 260), "f4"),
    "each_token": (lambda x: fn.dnn.rotary_embedding(x, x.view("i4")[:, 0]), (9, 16), "f4"),
    "make_strips": (lambda x: fn.dnn.conv2d(x, x[..., :7, :7]), (64, 3, 200, 200), "f2"),
    "sliding_convolution": (
        lambda x: fn.dnn.conv2d(x.transpose(0, 3, 1, 2), x.reshape(-1, 1, 3, 3)[:32], groups=32),
        (2, 9, 9, 32),
        "f2",
    ),
    "direct_convolution": (lambda x: fn.dnn.conv1d(x, x[:, None], groups=9), (9, 7), "f4"),
    "hopper_quantized": (lambda x: fn.dnn.linear(x, in_four_bits(x)), (64, 512), "f2"),
    "quantized_rows": (lambda x: fn.dnn.linear(x[:2], in_four_bits(x)), (64, 512), "f4"),
    **dict.fromkeys(
        ("route_tokens", "routed_gemm"),
        (
            lambda x: fn.dnn.moe(x[0], x[0, :, :2], x[0].view("i4")[:, :2], x, x, x),
            (4, 64, 64),
            "f2",
        ),
    ),
}
