"""The one place that chooses between CPU and GPU."""

import torch

from nextpick.errors import UserError


def choose_device(name: str) -> torch.device:
    """`name` is auto, cpu or cuda."""
    if name == "cpu":
        return torch.device("cpu")
    if torch.cuda.is_available():
        return torch.device("cuda")
    if name == "cuda":
        raise UserError("NEXTPICK_DEVICE is cuda, but torch finds no CUDA device here")
    return torch.device("cpu")


def training_precision(device: torch.device) -> torch.dtype:
    """bfloat16 where the hardware multiplies it natively; emulating it is slower than float32."""
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = torch.cpu._is_avx512_bf16_supported()
    return torch.bfloat16 if native else torch.float32
