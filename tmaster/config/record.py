"""The options of the record."""

from dataclasses import dataclass

from .schema import integer, number, option


@dataclass(frozen=True)
class RecordConfig:
    """The record"""

    days: float = option(
        30, number(0.001), "How long summaries of jobs are kept.", name="tmaster.record.days", live=True
    )
    returns: int = option(
        2_000_000,
        integer(1),
        "Past so many summaries of jobs and returns, the oldest go earlier.",
        name="tmaster.record.returns",
        live=True,
    )
