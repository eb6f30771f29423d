"""Messages between masters, the head of the order of changes, and the lease."""

from collections.abc import Sequence
from typing import NamedTuple

from .database import Database

LEASE_SECONDS = 5.0
EVENTS_KEPT_SECONDS = 3600
MESSAGES_KEPT_SECONDS = 600
EVENT, PUBLISH = "event", "publish"


class Message(NamedTuple):
    kind: str
    name: str
    body: bytes = b""
    position: int = -1  # In a post: the sender's own. The message is left out if there is a fence after it.
    run: int = 0


class Head(NamedTuple):
    identity: str
    position: int
    horizon: int
    now: int
    has_records: bool
    has_jobs: bool
    has_messages: bool


class Members(NamedTuple):
    leader: int
    slot: int  # This master's own number, below 100.
    alive: dict[int, str]  # The id of each run.


class Log:
    def __init__(self, database: Database) -> None:
        self._database = database
        self.run = database.run

    def head(self, records_after: int, after: int) -> Head:
        """And whether there is anything for this master to read. That is all that an idle master asks."""
        (row,) = self._database.query(
            "SELECT identity, position, horizon, microseconds(),"
            " EXISTS (SELECT FROM records WHERE position > %s::bigint),"
            " EXISTS (SELECT FROM jobs WHERE position > %s::bigint AND run <> %s)"
            " OR EXISTS (SELECT FROM returns WHERE position > %s::bigint AND run <> %s),"
            f" EXISTS (SELECT FROM messages WHERE position > %s::bigint AND (run <> %s OR kind = '{PUBLISH}'))"
            " FROM head",
            [records_after, *(after, self.run) * 3],
        )
        return Head(*row)

    def reach(self, after: int, upto: int) -> int:
        return int(self._database.query("SELECT reach(%s, %s)", [after, upto])[0][0])

    def messages(self, after: int, upto: int) -> list[Message]:
        """Those of other masters, and this one's publishes, which it too sends only once they are in the order."""
        rows = self._database.query(
            "SELECT kind, name, body, position, run FROM messages WHERE position > %s AND position <= %s"
            f" AND (run <> %s OR kind = '{PUBLISH}') ORDER BY position, number",
            [after, upto, self.run],
        )
        return [Message(kind, name.decode(errors="surrogatepass"), *rest) for kind, name, *rest in rows]

    def post(self, ticket: int, messages: Sequence[Message]) -> None:
        """Tickets rise. Repeating the last one is safe."""
        self._database.query(
            "SELECT post_messages(%s, %s::bigint, %b::text[], %b::bytea[], %b::bytea[], %b::bigint[])::text",
            [
                self.run,
                ticket,
                [message.kind for message in messages],
                [message.name.encode(errors="surrogatepass") for message in messages],
                [message.body for message in messages],
                [message.position for message in messages],
            ],
        )

    def beat(self, master_id: str) -> Members:
        ((leader, slot, runs, ids),) = self._database.query(
            "SELECT leader, own_slot, runs, ids FROM beat(%s, %s, %s), ("
            " SELECT array_agg(run) AS runs, array_agg(id) AS ids FROM masters"
            " WHERE seen > clock_timestamp() - make_interval(secs => %s)) AS alive",
            [self.run, master_id, LEASE_SECONDS, LEASE_SECONDS],
        )
        return Members(leader, slot, {**dict(zip(runs or (), ids or (), strict=True)), self.run: master_id})

    def leave(self) -> None:
        """Lets another master lead at once."""
        self._database.query("UPDATE lease SET ends = '-infinity' WHERE run = %s", [self.run])
        self._database.query(
            "UPDATE masters SET seen = seen - make_interval(secs => %s) WHERE run = %s", [LEASE_SECONDS, self.run]
        )

    def prune(self) -> bool:
        """One slice. True if there may be more."""
        self._database.query("DELETE FROM masters WHERE seen < now() - interval '30 days'")
        ((count,),) = self._database.query(
            "WITH gone AS (DELETE FROM messages WHERE ctid = ANY (ARRAY("
            "  SELECT ctid FROM messages WHERE position < (SELECT microseconds()) - %s"
            f" AND (kind <> '{EVENT}' OR position < (SELECT microseconds()) - %s) LIMIT 5000"
            ")) RETURNING 1) SELECT count(*) FROM gone",
            [MESSAGES_KEPT_SECONDS * 10**6, EVENTS_KEPT_SECONDS * 10**6],
        )
        return bool(count == 5000)
