"""The one place that chooses between CPU and GPU."""

import ctypes
import sys
from typing import TYPE_CHECKING

from nextpick.errors import UserError

if TYPE_CHECKING:
    import torch


def has_cuda(name: str) -> bool:
    """Whether the device setting `name` (auto, cpu or cuda) leads to a GPU."""
    if name != "cpu" and _has_driver():
        import torch

        if torch.cuda.is_available():
            return True
    if name == "cuda":
        raise UserError("NEXTPICK_DEVICE is cuda, but torch finds no CUDA device here")
    return False


def choose_device(name: str) -> "torch.device":
    import torch

    return torch.device("cuda" if has_cuda(name) else "cpu")


def training_precision(device: "torch.device") -> "torch.dtype":
    """bfloat16 where the hardware multiplies it natively; emulating it is slower than float32."""
    import torch

    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = torch.cpu._is_avx512_bf16_supported()
    return torch.bfloat16 if native else torch.float32


def _has_driver() -> bool:
    """Spares a service without a GPU the seconds and memory of importing torch."""
    try:
        ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return False
    return True
