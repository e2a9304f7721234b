"""The functions of `torch.nn.functional`, for inference, on any kind of array."""

from ferrum_numba.dnn.activations import gelu, relu, sigmoid, silu, swiglu
from ferrum_numba.dnn.attention.cache import update_paged_cache
from ferrum_numba.dnn.attention.functions import (
    paged_attention,
    scaled_dot_product_attention,
    scaled_dot_product_attention_backward,
)
from ferrum_numba.dnn.attention.rotary import rotary_embedding
from ferrum_numba.dnn.convolution.functions import (
    conv1d,
    conv2d,
    conv3d,
    conv_bn_act,
    conv_transpose1d,
    conv_transpose2d,
    conv_transpose3d,
)
from ferrum_numba.dnn.experts.functions import moe, moe_permute, moe_route, moe_unpermute
from ferrum_numba.dnn.interpolation import interpolate
from ferrum_numba.dnn.layers import embedding, linear
from ferrum_numba.dnn.losses import cross_entropy
from ferrum_numba.dnn.normalization.batch import batch_norm
from ferrum_numba.dnn.normalization.functions import (
    group_norm,
    layer_norm,
    log_softmax,
    rms_norm,
    softmax,
)
from ferrum_numba.dnn.pooling import (
    adaptive_avg_pool1d,
    adaptive_avg_pool2d,
    adaptive_avg_pool3d,
    adaptive_max_pool1d,
    adaptive_max_pool2d,
    adaptive_max_pool3d,
    avg_pool1d,
    avg_pool2d,
    avg_pool3d,
    global_avg_pool,
    global_max_pool,
    max_pool1d,
    max_pool2d,
    max_pool3d,
)
from ferrum_numba.dnn.quantization.conversion import dequantize, quantize
from ferrum_numba.dnn.quantization.linear import quantized_linear
from ferrum_numba.dnn.quantization.stored import Quantized

__all__: list[str] = []
__all__ += [
    "conv1d", "conv2d", "conv3d", "conv_bn_act", "conv_transpose1d", "conv_transpose2d",
    "conv_transpose3d",
]  # fmt: skip
__all__ += [
    "adaptive_avg_pool1d", "adaptive_avg_pool2d", "adaptive_avg_pool3d", "adaptive_max_pool1d",
    "adaptive_max_pool2d", "adaptive_max_pool3d", "avg_pool1d", "avg_pool2d", "avg_pool3d",
    "global_avg_pool", "global_max_pool", "interpolate", "max_pool1d", "max_pool2d", "max_pool3d",
]  # fmt: skip
__all__ += [
    "batch_norm", "cross_entropy", "embedding", "gelu", "group_norm", "layer_norm", "linear",
    "log_softmax", "relu", "rms_norm", "sigmoid", "silu", "softmax", "swiglu",
]  # fmt: skip
__all__ += [
    "paged_attention", "rotary_embedding", "scaled_dot_product_attention",
    "scaled_dot_product_attention_backward", "update_paged_cache",
]  # fmt: skip
__all__ += ["Quantized", "dequantize", "quantize", "quantized_linear"]
__all__ += ["moe", "moe_permute", "moe_route", "moe_unpermute"]
