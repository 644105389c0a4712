"""Fitting the reader to a catalogue: its words, their weights, and the axes of its meanings."""

import string
from collections import Counter
from collections.abc import Sequence

import numpy as np
from scipy import sparse

from nextpick.errors import UserError
from nextpick.ranking.content.reader import (
    HASHED_WORDS,
    NUMBERED_WORDS,
    ContentReader,
    Lexicon,
    own_vectors,
    unit,
    words_of,
)
from nextpick.ranking.content.words import find_free_text, split, text_of
from nextpick.records import Attributes
from nextpick_trainer.content.config import TextConfig
from nextpick_trainer.content.encoder import Encoder, EncoderAbsent

MOST_FIELDS = 4
MOST_KNOWN_WORDS = 100_000
# So many of the encoder's own words are added, for the queries and items that are yet to come.
COMMON_WORDS = 16_000
RARE_LETTER = 0.001  # a share of the catalogue's letters: rarer ones are of other languages
TEXT_WIDTH, VECTOR_WIDTH = 128, 64  # of the two parts of a meaning
WHITENING = 0.25  # 0.5 would give every axis the same spread
SAMPLED_ROWS = 20_000


def fit_reader(
    owners: Sequence[Attributes],
    vectors: Sequence[bytes | None],
    config: TextConfig,
    deadline: float,
) -> tuple[ContentReader, list[str]]:
    """The reader, and what it could not do. The encoder stops at the deadline."""
    fields, lexicon, notes = text_fields(owners, config), Lexicon.none(), []
    counts: Counter[str] = Counter()
    for owner in owners if fields else ():
        counts.update(_all_words(owner, fields))
    words = [word for word, _ in counts.most_common(MOST_KNOWN_WORDS)]
    meanings: dict[str, np.ndarray] = {}
    try:
        if words:
            encoder = Encoder(config.encoder, deadline)
            meanings = encoder.encode(words + _in_alphabet(encoder.common_words(), counts))
            if late := sum(word not in meanings for word in words):
                notes.append(f"the time limit left {late:,} of {len(words):,} words unencoded")
    except EncoderAbsent as cause:
        notes.append(f"there is no encoder for the meaning of words: {cause}")
    words = list(dict.fromkeys([*words, *meanings]))
    if fields:
        holders = np.array([counts[word] for word in words])
        rarity = np.log((len(owners) + 1) / holders.clip(1), dtype=np.float32)
        hashed = np.full(HASHED_WORDS, np.log(len(owners) + 1), np.float32)
        lexicon = lexicon._replace(
            word_weights=np.concatenate([rarity[:NUMBERED_WORDS], hashed]) ** 2
        )
        if meanings:
            table, centre = _word_meanings(_sample(owners), fields, words, meanings, rarity)
            lexicon = lexicon._replace(word_meanings=table, text_centre=centre)
    if length := vector_length(vectors):
        fitting = [at for at, each in enumerate(vectors) if each and len(each) == 4 * length]
        own = own_vectors([vectors[at] for at in _sample(fitting)], length)
        axes = _axes(own, VECTOR_WIDTH)
        lexicon = lexicon._replace(vector_axes=axes, vector_centre=own.mean(0) @ axes)
        if (given := sum(map(bool, vectors))) > len(fitting):
            others = f"{given - len(fitting):,} of {given:,} items"
            notes.append(f"vectors of another length are unused, on {others}")
    return ContentReader(fields, words, lexicon), notes


def text_fields(owners: Sequence[Attributes], config: TextConfig) -> list[str]:
    if config.attributes is None:
        return find_free_text(owners)[:MOST_FIELDS]
    for name in config.attributes:
        if not any(text_of(owner.get(name)) for owner in owners):
            raise UserError(f"text.attributes names {name!r}, in which no item has any text")
    return list(config.attributes)


def vector_length(vectors: Sequence[bytes | None]) -> int:
    """The commonest, or 0 if no two items share one."""
    lengths = Counter(len(each) // 4 for each in vectors if each)
    return next((length for length, count in lengths.most_common(1) if count > 1), 0)


def unknown_share(reader: ContentReader, owners: Sequence[Attributes]) -> float:
    """How many of the words of these texts the reader has not met."""
    words = [word for owner in _sample(owners) for word in _all_words(owner, reader.fields)]
    return sum(word not in reader.numbers for word in words) / max(len(words), 1)


def _all_words(owner: Attributes, fields: Sequence[str]) -> list[str]:
    return list(dict.fromkeys(word for name in fields for word in words_of(owner, name)))


def _sample(rows: Sequence) -> Sequence:
    return list(rows[:: len(rows) // SAMPLED_ROWS + 1])


def _in_alphabet(tokens: list[str], counts: Counter[str]) -> list[str]:
    """The first of them that are new words, written in the catalogue's letters."""
    letters = Counter("".join(counts))
    least = RARE_LETTER * letters.total()
    alphabet = {letter for letter, count in letters.items() if count >= least and letter.isalpha()}
    if not alphabet.isdisjoint(string.ascii_lowercase):  # a small catalogue may lack some
        alphabet.update(string.ascii_lowercase)
    plain = (token.lower() for token in tokens if alphabet.issuperset(token.lower()))
    words = dict.fromkeys(word for token in plain if len(token) > 2 for word in split(token))
    return [word for word in list(words)[:COMMON_WORDS] if word not in counts]


def _word_meanings(
    owners: Sequence[Attributes],
    fields: list[str],
    words: list[str],
    meanings: dict[str, np.ndarray],
    rarity: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Each word's weighted meaning along the axes on which these texts differ, and their mean."""
    numbers = {word: number for number, word in enumerate(words)}
    encoded = np.array(list(meanings.values()), np.float32)
    table = np.zeros((len(words), encoded.shape[1]), np.float32)
    table[[numbers[word] for word in meanings]] = unit(encoded - encoded.mean(0))
    table *= rarity[:, None]
    held = [[numbers[w] for w in _all_words(owner, fields) if w in numbers] for owner in owners]
    starts, columns = np.cumsum([0, *map(len, held)]), [n for own in held for n in own]
    ones = np.ones(len(columns), np.float32)
    texts = sparse.csr_array((ones, columns, starts), (len(held), len(words)))
    table = table @ _axes(unit(texts @ table), TEXT_WIDTH)
    sums = texts @ table
    return table, unit(sums).sum(0) / (int(sums.any(1).sum()) or 1)


def _axes(vectors: np.ndarray, width: int) -> np.ndarray:
    """Their principal axes: [length, up to width]. The strongest are scaled down somewhat."""
    centred = vectors - vectors.mean(0)
    variances, axes = np.linalg.eigh(centred.T @ centred)
    variances, axes = variances[-width:], axes[:, -width:]
    # An axis on which nothing varies is rounding noise, and must not be blown up.
    relative = (variances / max(variances[-1], 1e-9)).clip(0.01)
    return np.ascontiguousarray(axes / relative**WHITENING, np.float32)
