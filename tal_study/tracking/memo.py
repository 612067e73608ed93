"""A run's note of what was last written to it. That tells a user's edits from our own."""

import json
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Self

from tal_study.tracking.records import HIDDEN, MEMO


def checksum(text: str | None) -> int | None:
    return None if text is None else zlib.crc32(text.encode())


@dataclass
class Memo:
    version: str | None = None  # of the record, once all of it is in the run
    origin: int | None = None
    written: dict[str, int | None] = field(default_factory=dict)  # each tag's checksum

    @classmethod
    def of(cls, tags: Mapping[str, str], key: str = MEMO) -> Self:
        return cls(**json.loads(tags.get(key, "{}")))

    def tag(self, key: str = MEMO) -> dict[str, str]:
        return {key: json.dumps(vars(self))}

    def is_ours(self, key: str, current: str | None) -> bool:
        return checksum(current) == self.written.get(key)

    def merge(self, current: Mapping[str, str], wanted: Mapping[str, str]) -> dict[str, str]:
        """The tags to write, now noted as written. One that a user has set, changed or removed is left alone."""
        ours = {key: text for key, text in wanted.items() if self.is_ours(key, current.get(key))}
        self.written |= {key: checksum(text) for key, text in ours.items()}
        return {key: text for key, text in ours.items() if text != current.get(key)}

    def users_own(self, current: Mapping[str, str]) -> dict[str, str]:
        return {key: text for key, text in current.items() if not (key.startswith(HIDDEN) or self.is_ours(key, text))}
