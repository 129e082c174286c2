"""Large matrix products on AMD's recent processors, where torch's default library runs at half of oneDNN's speed."""

import torch
from torch import Tensor

# Below this many multiplications, oneDNN's longer start costs more than it saves.
_FEWEST = 1_500_000
# Intel's processors with bfloat16 have AMX too, but for one rare kind.
_IS_RECENT_AMD = torch.cpu._is_avx512_bf16_supported() and not torch.cpu._is_amx_tile_supported()


def suits_onednn(left: Tensor, right: Tensor) -> bool:
    return _IS_RECENT_AMD and left.is_cpu and left.dtype == torch.float32 and left.numel() * right.shape[1] >= _FEWEST


def product(left: Tensor, right: Tensor, bias: Tensor | None = None) -> Tensor:
    """left @ right, plus a `bias` for each column, outside autograd."""
    if suits_onednn(left, right):
        # oneDNN is hundreds of times slower on a slice of columns, and misreads a bias with gaps.
        weight = right.T if right.is_contiguous() else right.T.contiguous()
        bias = None if bias is None else bias.contiguous()
        return torch.ops.mkldnn._linear_pointwise.default(left, weight, bias, "none", [], "")
    return left @ right if bias is None else torch.addmm(bias, left, right)
