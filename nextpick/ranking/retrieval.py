"""Top-k inner-product search over a model's vectors: the one stage that depends on the device."""

import importlib.util
from typing import Any, Protocol

import numpy as np

from nextpick.device import has_cuda
from nextpick.ranking.model import Index

# FAISS cannot find more than this on a GPU.
MOST_RESULTS = 2_048
# Up to here exact search on a CPU is about as quick as an index or a GPU launch.
EXACT_ROWS = 20_000
SCORES_AT_ONCE = 1 << 25


class Searcher(Protocol):
    def search(self, queries: np.ndarray, count: int) -> np.ndarray:
        """[queries, width] -> rows [queries, count] int32, best first, padded with -1."""


def has_faiss() -> bool:
    return importlib.util.find_spec("faiss") is not None


def open_searcher(vectors: np.ndarray, index: Index | None, device: str) -> Searcher:
    on_gpu = (device == "cuda" or len(vectors) > EXACT_ROWS) and has_cuda(device)
    if has_faiss():
        import faiss

        if not on_gpu:
            return FaissSearcher(_restore(index) if index else _flat(vectors))
        if faiss.get_num_gpus():
            # Fast-scan indexes cannot move to a GPU, where exact search is quick enough.
            return FaissSearcher(
                faiss.index_cpu_to_gpu(faiss.StandardGpuResources(), 0, _flat(vectors))
            )
    return TorchSearcher(vectors, "cuda" if on_gpu else "cpu")


class FaissSearcher:
    def __init__(self, index: Any) -> None:
        self.index = index

    def search(self, queries: np.ndarray, count: int) -> np.ndarray:
        return self.index.search(queries, count)[1].astype(np.int32)


class TorchSearcher:
    def __init__(self, vectors: np.ndarray, device: str) -> None:
        import torch

        self._vectors = torch.from_numpy(vectors).to(device)

    def search(self, queries: np.ndarray, count: int) -> np.ndarray:
        rows = len(self._vectors)
        found = np.full((len(queries), count), -1, np.int32)
        step = max(SCORES_AT_ONCE // rows, 1)
        for first in range(0, len(queries), step):
            scores = self._vectors.new_tensor(queries[first : first + step]) @ self._vectors.T
            found[first : first + step, :rows] = scores.topk(min(count, rows)).indices.cpu().numpy()
        return found


def _flat(vectors: np.ndarray) -> Any:
    import faiss

    index = faiss.IndexFlatIP(vectors.shape[1])
    index.add(vectors)
    return index


def _restore(saved: Index) -> Any:
    import faiss

    index = faiss.deserialize_index(saved.data)
    faiss.extract_index_ivf(index).nprobe = saved.probes
    return index
