"""Bring runs up to date with their records. Doing it twice changes nothing, and users' edits stay."""

import math
import time
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass

from tal_study.tracking.memo import Memo, checksum
from tal_study.tracking.records import (
    KEY,
    MEMO,
    NAME,
    PARENT,
    STUDY,
    UPLOADED,
    Content,
    Point,
    Record,
    Run,
    Store,
    in_batches,
    milliseconds,
)
from tal_study.tracking.uploads import Uploads
from tal_study.util.files import digest

_TAGS_OF_0_2 = ("trial_id", "study", "status", "cell", "recipe", "error")


@dataclass
class _Known:
    id: str
    status: str
    version: str | None
    uploaded: str | None = None
    deleted: bool = False


class RunWriter:
    """After an error, make a new one: a request that timed out may have been carried out after all."""

    def __init__(self, store: Store, study: str) -> None:
        self.store, self.study = store, study
        self.uploads = Uploads(store)
        self.skipped: set[str] = set()  # deleted by a user and behind, so to be tried again
        self._runs: dict[str, list[_Known]] = defaultdict(list)
        self.written: dict[str, str] = {}  # the run of each record that this writer has seen
        with store.together():
            for run in store.list(study):
                if run.tags.get(STUDY, run.tags.get("study")) == study:
                    version, uploaded = Memo.of(run.tags).version, run.tags.get(UPLOADED)
                    known = _Known(run.id, run.status, version, uploaded, run.deleted)
                    self._runs[run.tags.get(KEY, run.tags.get("trial_id", ""))].append(known)
        self._runs.pop("", None)

    def write(self, records: Iterable[Record]) -> None:
        """A parent comes before its children."""
        in_batches(self.store, records, self._write)

    def running(self) -> set[str]:
        return {key for key in self.written if any(run.status == "RUNNING" for run in self._runs[key])}

    def mark_removed(self, kept: Collection[str]) -> None:
        """Runs of what the folder no longer has leave the saved views, and keep their notes."""
        gone = (known for key, runs in self._runs.items() if key not in kept for known in runs)
        in_batches(self.store, (known for known in gone if known.version != "removed"), self._mark_removed)

    def _mark_removed(self, known: _Known) -> None:
        if not (run := self.store.get(known.id)).deleted:
            self._set_aside(run, _memo_of(run, origin=milliseconds(time.time())), "removed")
        known.version = "removed"

    def _write(self, record: Record) -> None:
        wanted = record.tags | {"study": self.study} | ({PARENT: self.written[record.parent]} if record.parent else {})
        version = digest([wanted, record.status, record.revision])
        runs = self._runs[record.key]
        known = next((run for run in runs if (run.version, run.status) == (version, record.status)), None)
        if known is None or not all(run.version for run in runs):
            known = self._update(record, wanted, version)
        self.written[record.key] = known.id
        if record.files and known.uploaded != (files := digest(record.revision)):
            if known.deleted and not self.store.writes_deleted_runs:
                self.skipped.add(record.key)
            else:
                self.uploads.add(known.id, record.files, files)
                known.uploaded = files

    def _update(self, record: Record, wanted: dict[str, str], version: str) -> _Known:
        content = record.content()
        run, memo = self._run_for(record, content)
        known = next(known for known in self._runs[record.key] if known.id == run.id)
        known.deleted = run.deleted
        if (memo.version, run.status) != (version, record.status):
            if run.deleted and not self.store.writes_deleted_runs:
                self.skipped.add(record.key)
                return known
            memo.version, memo.origin = version, content.origin or memo.origin
            tags = memo.merge(run.tags, dict.fromkeys(memo.written, "") | wanted)
            params = {key: text for key, text in content.params.items() if key not in run.params}
            identity = {STUDY: self.study, KEY: record.key}
            self.store.log(run.id, _news(content.points, run.latest), params, tags | identity | memo.tag())
            self.store.set_status(run.id, record.status, content.ended)
        self.skipped.discard(record.key)
        known.version, known.status = version, record.status
        return known

    def _run_for(self, record: Record, content: Content) -> tuple[Run, Memo]:
        runs = sorted((self.store.get(known.id) for known in self._runs[record.key]), key=_is_blank)
        memos = {run.id: _memo_of(run, record.plain_name, content.origin) for run in runs}
        same = [run for run in runs if not content.origin or memos[run.id].origin in (None, content.origin)]
        for twin in same[1:]:  # made by a request that timed out, and was carried out later
            if _is_blank(twin) and not twin.deleted:
                self.store.delete(twin.id)
        if same:
            return same[0], memos[same[0].id]

        # Either it is new, or its trial was trained afresh, and the curves of two trainings must not mix.
        memo = Memo(origin=content.origin)
        tags = memo.merge({}, {NAME: record.tags[NAME]}) | {STUDY: self.study, KEY: record.key} | memo.tag()
        for old in sorted(runs, key=lambda run: run.started)[-1:]:
            tags |= memos[old.id].users_own(old.tags)
            if not old.deleted:
                self._set_aside(old, memos[old.id], "superseded")
                self.store.delete(old.id)
        run = self.store.create(content.started, tags)
        self._runs[record.key].append(_Known(run.id, run.status, None))
        return run, memo

    def _set_aside(self, run: Run, memo: Memo, reason: str) -> None:
        memo.version = reason
        self.store.log(run.id, (), {}, memo.merge(run.tags, {"kind": reason, "status": reason}) | memo.tag())
        if run.status in ("RUNNING", "SCHEDULED"):
            self.store.set_status(run.id, "KILLED", milliseconds(time.time()))


def _is_blank(run: Run) -> bool:
    return run.status == "RUNNING" and not run.params


def _memo_of(run: Run, plain_name: str = "", origin: int | None = None) -> Memo:
    if MEMO in run.tags:
        return Memo.of(run.tags)
    # Release 0.2 kept none. A point from before the first attempt shows that there was an earlier training.
    is_earlier = origin is not None and any(point.time < origin for point in run.latest.values())
    written = {key: checksum(run.tags[key]) for key in _TAGS_OF_0_2 if key in run.tags}
    return Memo(None, run.started if is_earlier else None, written | {NAME: checksum(plain_name)})


def _news(points: Iterable[Point], latest: dict[str, Point]) -> Iterator[Point]:
    """Curves go by step, since epochs that are trained again after a kill have new times."""
    for point in points:
        last = latest.get(point.key)
        if last is None:
            if point.step or not math.isnan(point.value):
                yield point
        elif point.step > last.step:
            yield point
        elif not point.step and repr(float(point.value)) != repr(last.value):  # NaN equals NaN here
            yield point._replace(time=max(point.time, last.time + 1))
