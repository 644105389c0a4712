"""A trained model, as training hands it to serving, and its files."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, get_type_hints

import numpy as np

from nextpick.errors import UserError
from nextpick.ranking.catalog.tokens import Tokenizer
from nextpick.ranking.content.reader import ContentReader, Lexicon
from nextpick.ranking.content.tables import ContentTables
from nextpick.ranking.kernels.ids import ItemIds
from nextpick.ranking.kernels.mapped import map_arrays, write_arrays
from nextpick.ranking.model_parts import Codes, Items, Neighbours, Taste
from nextpick.ranking.scoring.blend import Blend
from nextpick.ranking.scoring.features.table import FEATURES
from nextpick.ranking.visitor.gru import SHORTEST_ITEM, Gru
from nextpick.records import tidy_behavior

FORMAT = 3
ARRAYS, DESCRIPTION = "arrays.safetensors", "model.json"
# The arrays that each format added. An older model gets empty ones.
ADDED_ARRAYS = {
    2: ("items.conversions", "content.", "lexicon."),
    3: ("items.habits", "target_neighbours."),
}
# The features of a model of format 1, which did not name them.
FORMAT_1_FEATURES = """
    own_last own_recent own_1h own_1d own_7d own_count own_days own_behavior0_1d own_behavior0_30d
    own_behavior1_1d own_behavior1_30d own_behavior2_1d own_behavior2_30d own_behavior3_1d
    own_behavior3_30d own_dwell own_since_target own_idle own_due
    events_ever events_14d events_1d events_2h targets_90d targets_7d targets_1d age
    alike_last alike_recent alike_long alike_bought
    near_after_last near_before_last far_after_last far_before_last two_steps_last cosine_last
    near_after_recent near_before_recent far_after_recent far_before_recent two_steps_recent
    cosine_recent near_after_long near_before_long far_after_long far_before_long two_steps_long
    cosine_long gru gru_like_last gru_like_recent audience gru_doubt last_audience
    mbccl mbccl_folded events days visit_length away last_is_target mainstream
"""


class Arrays(NamedTuple):
    ids: ItemIds
    items: Items
    codes: Codes
    gru: Gru
    taste: Taste
    neighbours: Neighbours
    baskets: Neighbours
    blend: Blend
    blend_again: Blend
    content: ContentTables = ContentTables.none()
    # Counted from target events alone, if the log has other behaviors too.
    target_neighbours: Neighbours = Neighbours.none()


class Index(NamedTuple):
    """A serialised FAISS index, and the effort at which it was found good enough."""

    data: np.ndarray
    probes: int


@dataclass
class Model:
    arrays: Arrays
    behaviors: list[str]  # the target comes first
    item_tokenizer: Tokenizer
    user_tokenizer: Tokenizer
    clock: float
    store_id: str = ""
    last_event: int = 0
    indexes: dict[str, Index] = field(default_factory=dict)  # by the name in `searched`
    content: ContentReader = field(default_factory=ContentReader.none)
    knows_new_items: bool = False  # whether its blend was taught what they look like
    item_length: float = 0.0  # of each of the GRU's item vectors; before format 3 they were free

    @property
    def item_ids(self) -> ItemIds:
        return self.arrays.ids

    @property
    def target(self) -> str:
        return self.behaviors[0]

    @property
    def searched(self) -> dict[str, np.ndarray]:
        tables = {"gru": self.arrays.items.vectors, "mbccl": self.arrays.taste.items}
        return tables | ({"meaning": self.arrays.content.meanings} if self.content.width else {})

    def vector_of_new(
        self, tokens: list[int], words: np.ndarray, meaning: np.ndarray
    ) -> np.ndarray:
        """The GRU's vector of an item that it has seen no event of."""
        vector = self.arrays.items.token_vectors[tokens].sum(0) / max(len(tokens), 1) ** 0.5
        if self.content.reads_anything:
            vector += self.arrays.content.vector(words, meaning)
        if self.item_length:
            vector *= self.item_length / max(float(np.sqrt(vector @ vector)), SHORTEST_ITEM)
        return vector

    def named_arrays(self) -> dict[str, np.ndarray]:
        return {
            f"{part}.{name}": array
            for part, arrays in (self.arrays._asdict() | {"lexicon": self.content.lexicon}).items()
            for name, array in arrays._asdict().items()
        }

    def check(self) -> None:
        for name, array in self.named_arrays().items():
            if array.size and not np.isfinite([array.min(), array.max()]).all():
                raise UserError(f"the model is unsound: {name} holds NaN or infinity")

    def save(self, folder: Path) -> None:
        self.check()
        write_arrays(self.named_arrays(), folder / ARRAYS)
        for name, index in self.indexes.items():
            index.data.tofile(folder / f"{name}.faiss")
        plain = ("behaviors", "clock", "store_id", "last_event", "knows_new_items", "item_length")
        description = {name: getattr(self, name) for name in plain} | {
            "format": FORMAT,
            "features": FEATURES,
            "item_tokenizer": self.item_tokenizer.to_json(),
            "user_tokenizer": self.user_tokenizer.to_json(),
            "content": {"fields": self.content.fields, "words": self.content.words},
            "indexes": {name: index.probes for name, index in self.indexes.items()},
        }
        (folder / DESCRIPTION).write_text(json.dumps(description))

    @classmethod
    def load(cls, folder: Path) -> "Model":
        """The arrays are mapped, so that the workers of one machine share them."""
        try:
            about: dict[str, Any] = json.loads((folder / DESCRIPTION).read_bytes())
            if (found := about.pop("format")) not in range(1, FORMAT + 1):
                raise UserError(f"the model has format {found}; this nextpick reads 1 to {FORMAT}")
            about = _from_format_1(about) if found == 1 else about
            features = about.pop("features")
            blank = cls.blank().named_arrays()
            mapped = {
                name: blank[name]
                for name in blank
                for since, added in ADDED_ARRAYS.items()
                if found < since and name.startswith(added)
            } | map_arrays(folder / ARRAYS)
            parts: dict[str, Any] = {
                part: kind(*(mapped[f"{part}.{name}"] for name in kind._fields))
                for part, kind in (get_type_hints(Arrays) | {"lexicon": Lexicon}).items()
            }
            lexicon = parts.pop("lexicon")
            if "content" in about:
                about["content"] = ContentReader(**about["content"], lexicon=lexicon)
            for name in ("blend", "blend_again"):
                parts[name] = parts[name].matched_by_name(features)
            for name in ("item_tokenizer", "user_tokenizer"):
                about[name] = Tokenizer(**about[name])
            about["indexes"] = {
                name: Index(np.memmap(folder / f"{name}.faiss", mode="r"), probes)
                for name, probes in about["indexes"].items()
            }
            model = cls(Arrays(**parts), **about)
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise UserError(f"the model cannot be read: {error!r}") from None
        model.check()
        return model

    @classmethod
    def blank(cls) -> "Model":
        """Knows no items: what serves until the first training."""

        def empty(dimensions: int, dtype: type = np.float32) -> np.ndarray:
            return np.zeros((0,) * dimensions, dtype)

        numbers = empty(1, np.int32), empty(1, np.int64), empty(1, np.int64)
        items = Items(*numbers, empty(2, np.float64), empty(2), empty(1), empty(2), empty(1))
        gru = Gru(*(empty(2) for _ in Gru._fields))
        taste = Taste(empty(2), empty(2), empty(1, np.int64), np.ones(1, np.float32))
        none, blends = Neighbours.none(), (Blend.linear({}), Blend.linear({}))
        codes = Codes.of(items.vectors, taste.items)
        arrays = Arrays(ItemIds.of([]), items, codes, gru, taste, none, none, *blends)
        return cls(arrays, ["purchase"], Tokenizer([], {}), Tokenizer([], {}), clock=0.0)


def _from_format_1(about: dict[str, Any]) -> dict[str, Any]:
    """It named no features, and could have learned a behavior with spaces around it."""
    names = about["behaviors"]
    behaviors = [
        name if tidy_behavior(name) in ("", *names) else tidy_behavior(name) for name in names
    ]
    return about | {"features": FORMAT_1_FEATURES.split(), "behaviors": behaviors}
