"""The run that holds the report."""

import re
import time
from functools import partial
from pathlib import Path

from tal_study.tracking.records import NAME, Content, Files, Record, milliseconds
from tal_study.tracking.trial_runs import modified

REPORT = "summary"
_LINK_TO_FILE = re.compile(r'<a [^>]*?href="([^"#:]+)"[^>]*>(.*?)</a>', re.DOTALL)


def report_record(page: Path) -> Record:
    now = milliseconds(time.time())
    tags, files = {NAME: REPORT, "kind": "report"}, partial(_files, page.parent)
    return Record(REPORT, "FINISHED", tags, modified(page), partial(Content, now, now), files, plain_name=REPORT)


def _files(report: Path) -> Files:
    for path in sorted(report.glob("[!.]*")):
        if path.is_file():
            content = path.read_bytes()
            yield f"report/{path.name}", _unlinked(content) if path.suffix == ".html" else content


def _unlinked(page: bytes) -> bytes:
    """The UI shows a page from a `blob:` address, where links to the files beside it lead nowhere."""
    return _LINK_TO_FILE.sub(r"<code>\1</code>", page.decode(errors="replace")).encode()
