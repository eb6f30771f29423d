"""Options of the job cache and of syndics."""

from dataclasses import dataclass

from .schema import flag, list_of, maybe, number, option, text


@dataclass(frozen=True)
class JobsConfig:
    """Jobs"""

    job_cache: bool = option(True, flag, "Store returns. The jobs themselves are always stored.")
    job_cache_store_endtime: bool = option(False, flag, "Store the time of each job's latest return.")
    keep_jobs_seconds: float = option(
        86400, number(), "How long a job is kept after its latest return. 0 keeps all.", live=True
    )
    keep_jobs: float = option(
        24, number(), "The same in hours. It counts if it is set and `keep_jobs_seconds` is not.", live=True
    )
    unique_jid: bool = option(False, flag, "End each job id with the master's process id.")
    order_masters: bool = option(False, flag, "Command lower masters through their syndics.")
    syndics: tuple[str, ...] | None = option(
        None,
        maybe(list_of(text)),
        "The ids that act as syndics under `order_masters`, besides those that `<cachedir>/syndics` records.",
        name="tmaster.syndics",
        live=True,
    )

    @property
    def keep_seconds(self) -> float:
        return self.keep_jobs * 3600 if self.keep_jobs_seconds == 86400 else self.keep_jobs_seconds
