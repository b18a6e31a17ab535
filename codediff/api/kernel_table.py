"""Builds many kernels side by side, each as a row of a table."""

import logging
import threading
from collections.abc import Mapping, Sequence
from typing import Any

from codediff.api.arch_advice import arch_advice
from codediff.api.kernel_lists import is_all_configs
from codediff.api.members import Member, labels_of
from codediff.api.one_kernel import document_of, stats_of
from codediff.api.options import one_side
from codediff.model.errors import Error
from codediff.results.kernel_table import Row
from codediff.review.progress import Report
from codediff.review.summary import NO_ARGUMENTS
from codediff.support import process

_MOST_KERNELS = 1000
_MOST_THREADS = 8


def rows_of(
    members: Sequence[Member], options: Mapping[str, Any], report: Report, with_code: bool = False
) -> list[Row]:
    """`with_code` adds what a diff needs. Threads suffice, since most of the time goes to outside tools."""
    if len(members) > _MOST_KERNELS:
        raise Error(
            f"There are {len(members):,} kernels, over the limit of {_MOST_KERNELS:,} for one table.",
            "Choose some with entry= or arch=.",
        )
    used = ("entry", "config") if is_all_configs(options) else ("entry",)
    shared = {name: value for name, value in options.items() if name not in used}
    labels = labels_of(members)
    rows: dict[int, Row] = {}
    waiting, lock = iter(list(enumerate(members))), threading.Lock()

    def work() -> None:
        for index, member in waiting:
            row = _row(member, labels[index], {**shared, **member.options}, with_code)
            with lock:
                rows[index] = row
                report("kernels built", len(rows), len(members))

    process.in_parallel(*(work for _ in range(min(len(members), process.cores(), _MOST_THREADS) or 1)))
    return [rows[index] for index in range(len(members))]


def _row(member: Member, label: str, options: Mapping[str, Any], with_code: bool) -> Row:
    fingerprint = member.fingerprint() if with_code else ""
    row = Row(member.name, label, member.variant, member.module, member.time, fingerprint, member.failure)
    if member.failure:
        return row
    try:
        side = one_side(member.target, options, "cuda")
        return row._replace(stats=stats_of(side.compilation), code=document_of(side) if with_code else None)
    except (process.Timeout, process.Killed) as error:
        return row._replace(reason=error.cause, may_pass=True)
    except Error as error:
        if not member.variant and error.fix.startswith("Write a call"):
            return row._replace(reason=NO_ARGUMENTS)
        return row._replace(reason=f"{error.cause}\n{arch_advice(member.target, options, error)}".strip())
    except (process.Stopped, MemoryError):
        raise
    except Exception as error:  # a fault of codediff's with one kernel must not cost the others
        logging.getLogger("codediff").debug("%s is not built", label, exc_info=True)
        return row._replace(reason=f"codediff failed on it: {type(error).__name__}: {error}", may_pass=True)
