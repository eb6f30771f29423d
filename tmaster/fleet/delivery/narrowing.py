"""Minions match a job's target for themselves, so whom a job reaches is changed by rewriting its target."""

import re
from collections.abc import Collection
from dataclasses import replace

from tmaster.sansio.targeting.target import Target
from tmaster.sansio.wire.job import Job


def only(job: Job, minions: Collection[str]) -> Job:
    """For those minions alone, and only if each still finds that it matches."""
    target = _target(job)
    words = None if target.by_id_alone else target.as_compound_words()
    if words is None:
        return replace(job, tgt=sorted(minions), tgt_type="list")
    return replace(job, tgt=[*words, "and", _any_of(minions)], tgt_type="compound")


def without(job: Job, minions: Collection[str]) -> Job | None:
    """For all that match but those. None if the target cannot be written so."""
    words = _target(job).as_compound_words()
    return None if words is None else replace(job, tgt=[*words, "and", "not", _any_of(minions)], tgt_type="compound")


def is_by_id(job: Job) -> bool:
    """The master then knows exactly who will match."""
    return job.tgt_type in ("glob", "pcre", "list")


def _target(job: Job) -> Target:
    return Target(job.tgt, job.tgt_type, job.extras.get("delimiter", ":"))


def _any_of(minions: Collection[str]) -> str:
    if any("," in minion for minion in minions):
        return "E@(?:" + "|".join(re.escape(minion) for minion in sorted(minions)) + r")\Z"
    return "L@" + ",".join(sorted(minions))
