"""The words and meanings of a data set's rows: for the networks, and for the served model."""

import dataclasses
import time
from collections.abc import Sequence

import numpy as np

from nextpick.ranking.catalog.arrays import NO_TOKEN
from nextpick.ranking.content.reader import NUMBERED_WORDS, UNIT, ContentReader
from nextpick.ranking.content.tables import ContentTables
from nextpick.ranking.model import Model
from nextpick.ranking.retrieval.lookalikes import MOST_HOLDERS
from nextpick_trainer.content.config import TextConfig
from nextpick_trainer.content.fitting import fit_reader, text_fields, unknown_share, vector_length
from nextpick_trainer.content.summary import summary
from nextpick_trainer.data.dataset import Dataset
from nextpick_trainer.data.disk import on_disk
from nextpick_trainer.data.log import RowContent
from nextpick_trainer.models.content import ContentVectors

ENCODER_SHARE = 0.25  # of a time limit, at most
MOST_UNKNOWN_WORDS = 0.05
ROWS_AT_ONCE = 8_192
# The networks learn a vector for the commonest words. A rarer one's would be a second id.
FEWEST_HOLDERS = 5
MOST_LEARNED_WORDS = 8_000


def row_vectors(dataset: Dataset) -> Sequence[bytes | None]:
    return dataset.items.vectors[: dataset.log.row_count]


def read_catalogue(
    dataset: Dataset, config: TextConfig, live: Model | None, deadline: float
) -> tuple[Dataset, list[str]]:
    """The data set with its rows' content, and lines that say what was read.

    A warm training keeps the reader of the `live` version, whose weights rest on it.
    """
    if live:
        dataset = with_content(dataset, live.content, len(live.arrays.content.word_vectors))
        return dataset, summary(live.content, [])
    now = time.monotonic()
    until = now + ENCODER_SHARE * (deadline - now)
    reader, notes = fit_reader(dataset.row_attributes, row_vectors(dataset), config, until)
    return with_content(dataset, reader), summary(reader, notes)


def is_outdated(reader: ContentReader, dataset: Dataset, config: TextConfig) -> bool:
    """Whether the catalogue now has much that the reader cannot read."""
    owners = dataset.row_attributes
    return (
        set(text_fields(owners, config)) != set(reader.fields)
        or vector_length(row_vectors(dataset)) != len(reader.lexicon.vector_axes)
        or unknown_share(reader, owners) > MOST_UNKNOWN_WORDS
    )


def with_content(
    dataset: Dataset, reader: ContentReader, learned_words: int | None = None
) -> Dataset:
    if not reader.reads_anything:
        return dataset
    words, meanings, vectors = [], [], row_vectors(dataset)
    for first in range(0, len(vectors), ROWS_AT_ONCE):
        some = slice(first, first + ROWS_AT_ONCE)
        exact, of_text = reader.read_texts(list(dataset.row_attributes[some]))
        words.append(exact)
        meanings.append(np.hstack([of_text, reader.read_vectors(list(vectors[some]))]))
    if learned_words is None:
        rarest = np.log((len(vectors) + 1) / (FEWEST_HOLDERS - 0.5)) ** 2
        weights = reader.lexicon.word_weights[: min(len(reader.words), NUMBERED_WORDS)]
        learned_words = min(int(np.count_nonzero(weights < rarest)), MOST_LEARNED_WORDS)
    content = RowContent(np.concatenate(words), np.concatenate(meanings), learned_words)
    log = dataclasses.replace(dataset.log, row_content=content)
    return dataclasses.replace(dataset, log=log, reader=reader)


def content_tables(dataset: Dataset, learned: ContentVectors | None) -> ContentTables:
    content = dataset.log.row_content
    if content is None or learned is None:
        return ContentTables.none()
    rows, places = np.nonzero(content.words != NO_TOKEN)
    words = content.words[rows, places]
    counts = np.bincount(words, minlength=len(dataset.reader.lexicon.word_weights))
    counts[counts > MOST_HOLDERS] = 0
    is_rare = counts[words] > 0
    return ContentTables(
        learned.word_vectors.detach().cpu().numpy().copy(),
        learned.from_meaning.detach().cpu().numpy().copy(),
        on_disk(content.meaning / np.float32(UNIT)),
        np.concatenate([[0], counts.cumsum()]),
        rows[is_rare][words[is_rare].argsort(kind="stable")].astype(np.int32),
    )
