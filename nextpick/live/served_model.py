"""A served model is one model version, joined with the state of the store."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from nextpick.artifacts import Artifacts
from nextpick.db import feed
from nextpick.db.placements import with_changes
from nextpick.db.reader import Reader
from nextpick.live.visitors import VisitorCache
from nextpick.ranking.model import Model
from nextpick.ranking.state import RankingState
from nextpick.records import is_future
from nextpick.settings import Settings


class Release(NamedTuple):
    """A loaded model version. `Release()` stands for having none."""

    version: str | None = None
    model: Model | None = None
    created_at: float = 0.0

    @classmethod
    def load(cls, artifacts: Artifacts, version: str) -> "Release":
        model = Model.load(artifacts.fetch(version))
        return cls(version, model, artifacts.manifest(version).created_at)


class ServedModel:
    """Build it in any thread, then use it from one. Several can follow one store."""

    def __init__(
        self,
        reader: Reader,
        release: Release,
        settings: Settings,
        paced: Callable[[Iterable], Iterable] = iter,
    ) -> None:
        """Take in the whole store, through `paced`; `reader` must be within a snapshot."""
        head, model = feed.stored_head(reader), release.model
        learned = 0
        if model and model.store_id == head.store_id and model.last_event <= head.last_event:
            learned = 0 if is_future(model.clock) else model.last_event
        self.release = release
        self.head = head
        self.position = feed.Position(feed.newest_mark(reader), head.last_event, learned)
        self.state = RankingState(model, head.rules, settings.device, fresh_trends=not learned)
        self.state.set_catalog_closed(head.catalog_closed)
        self.state.put_items(paced(feed.all_items(reader)))
        self.state.declare_attributes(feed.former_attributes(reader))
        self.state.trials.set_shown(feed.all_showings(reader))
        for traffic in paced(feed.event_pages(reader, learned, head.last_event)):
            self.state.observe(*traffic)
        self.placements = with_changes({}, feed.saved_placements(reader))
        self.visitors = VisitorCache(self.state, head, settings.cache_mb * 2**20)

    @property
    def is_ahead(self) -> bool:
        """Whether it was built or fed while the host's clock was ahead."""
        return is_future(max(self.state.clock, self.state.trends.people.newest))

    def lose_position(self) -> None:
        """The feed cannot lead on from here, so the next read has it built afresh."""
        self.position = self.position._replace(mark=feed.UNKNOWN)

    def apply(self, update: feed.Update) -> None:
        if update.head.catalog_closed != self.head.catalog_closed and update.is_complete:
            self.state.set_catalog_closed(update.head.catalog_closed)
        if update.items:
            self.state.put_items(update.items)
            self.state.declare_attributes(update.former_attributes)
        if update.removed_items:
            self.state.catalog.remove(update.removed_items)
        if update.showings:
            self.state.trials.set_shown(update.showings)
        if update.placements:
            self.placements = with_changes(self.placements, update.placements)
        if update.events:
            self.state.observe(update.events, update.people)
        if update.recounted_items:
            self.state.recount(update.recounted_items, *update.recounted)
        self.visitors.forget(update.rewritten)
        self.visitors.extend(update.owners, update.events)
        if update.is_complete:
            self.head = update.head
        self.position = update.end
