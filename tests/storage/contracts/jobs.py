"""What every JobStore does. A test case supplies `make_store(now)`, which opens the same data each time."""

from tmaster.sansio.wire.codec import pack
from tmaster.storage.jobs import JobFilter, JobWrite, MinionsWrite, ReturnWrite


def job_write(jid, minions=("web",), nocache=False, replace=True, **load):
    load = {"jid": jid, "fun": "test.ping", "arg": [], "tgt": "*", "user": "root", **load}
    return JobWrite(jid, pack(load), list(minions), nocache, replace)


def return_write(jid, minion, value=True, **fields):
    load = pack({"jid": jid, "fun": "test.echo", "arg": [], "tgt": minion})
    return ReturnWrite(jid, minion, pack({"retcode": 0, "return": value}), load, **fields)


class JobStoreContract:
    now = 1_800_000_000.0

    def open_store(self):
        store = self.make_store(lambda: self.now)
        store.open()
        return store

    def setUp(self):
        self.store = self.open_store()
        self.addCleanup(lambda: self.store.close())

    def jids(self, **conditions):
        return [job.jid for job in self.store.search(JobFilter(**conditions))]

    def test_job_and_returns_read_back(self):
        odd = {1: b"\xff\x00", "text": "a\0é"}
        writes = [job_write("1", ["web", "db"]), return_write("1", "web", odd, out="highstate", endtime="then")]
        self.assertEqual(self.store.write(writes), [True, True])
        job = self.store.job("1")
        self.assertEqual((job.load["fun"], job.minions, job.endtime), ("test.ping", ["db", "web"], "then"))
        self.assertEqual(self.store.returns("1"), {"web": {"return": odd, "retcode": 0, "out": "highstate"}})

    def test_any_id_has_its_return_kept(self):
        ids = ["endtime", "jid", "nocache", "out.p", "return.p"]
        writes = [return_write("1", id, id, endtime="then") for id in ids]
        self.assertEqual(self.store.write(writes * 2), [True] * 5 + [False] * 5)
        self.assertEqual([result["return"] for result in self.store.returns("1").values()], ids)
        self.assertEqual((list(self.store.returns("1")), self.store.job("1").endtime), (ids, "then"))

    def test_unknown_job(self):
        self.assertEqual((self.store.job("9"), self.store.returns("9")), (None, {}))

    def test_part_of_a_job_is_read_alone(self):
        self.store.write([job_write("1", ["a", "jid", "z"]), return_write("1", "a"), return_write("1", "jid", 2)])
        self.assertEqual(list(self.store.returned("1")), ["a", "jid"])
        self.assertEqual(pack(self.store.packed_returns("1")), pack(self.store.returns("1")))
        self.assertEqual(self.store.returns("1", ["jid", "z", "../a", "\0"]), {"jid": {"retcode": 0, "return": 2}})
        self.assertEqual([job.jid for job in self.store.summaries(["2", "1"])], ["1"])

    def test_first_return_wins(self):
        self.assertEqual(self.store.write([return_write("1", "web", 1), return_write("1", "web", 2)]), [True, False])
        self.assertEqual(self.store.write([return_write("1", "web", 3)]), [False])
        self.assertEqual(self.store.returns("1")["web"]["return"], 1)

    def test_return_stands_in_for_an_unknown_job_only(self):
        self.store.write([job_write("1"), return_write("1", "db"), return_write("2", "db")])
        self.assertEqual((self.store.job("1").load["fun"], self.store.job("1").minions), ("test.ping", ["web"]))
        self.assertEqual((self.store.job("2").load["fun"], self.store.job("2").minions), ("test.echo", ["db"]))

    def test_minions_add_up(self):
        self.store.write([job_write("1", ["a"]), job_write("1", ["b"])])
        self.store.write([MinionsWrite("1", "relay", ["c"]), MinionsWrite("1", "relay", ["d"])])
        self.assertEqual(self.store.job("1").minions, ["a", "b", "c", "d"])

    def test_load_is_kept_unless_replaced(self):
        self.store.write([job_write("1", fun="first"), job_write("1", fun="second", replace=False)])
        self.assertEqual(self.store.job("1").load["fun"], "first")

    def test_nocache_keeps_no_return(self):
        self.assertEqual(self.store.write([job_write("1", nocache=True), return_write("1", "web")]), [True, True])
        self.assertEqual(self.store.returns("1"), {})

    def test_search(self):
        self.store.write(
            [
                job_write("2001", fun="state.apply", tgt=["web", "db"], user="ann"),
                job_write("2002", fun="saltutil.find_job"),
                job_write("2003", fun=["test.ping", "state.sls"], metadata={"ticket": 7}),
                job_write("2004", kwargs={"metadata": {"ticket": 8}}),
            ]
        )
        self.assertEqual(self.jids(), ["2004", "2003", "2002", "2001"])
        self.assertEqual(self.jids(limit=2), ["2004", "2003"])
        self.assertEqual(self.jids(limit=2, before="2003"), ["2002", "2001"])
        self.assertEqual(self.jids(since="2003"), ["2004", "2003"])
        self.assertEqual(self.jids(functions=["state.*"]), ["2003", "2001"])
        self.assertEqual(self.jids(without_functions=["saltutil.find_job"], before="2003"), ["2001"])
        self.assertEqual(self.jids(targets=["d?"], limit=1), ["2001"])
        self.assertEqual(self.jids(user="ann"), ["2001"])
        self.assertEqual(self.jids(metadata={"ticket": 8}), ["2004"])

    def test_expiry_goes_in_slices_and_counts_from_the_latest_return(self):
        self.store.write([job_write(jid) for jid in "1234"])
        self.assertEqual(len(self.jids()), 4)
        self.now += 100
        self.store.write([return_write("2", "web")])
        self.assertEqual([self.store.expire(self.now - 50, 2) for _ in range(3)], [2, 1, 0])
        self.assertEqual((self.jids(), self.store.job("1")), (["2"], None))

    def test_return_after_expiry_makes_the_job_anew(self):
        self.store.write([return_write("1", "web")])
        self.store.expire(self.now + 1, 10)
        self.assertEqual(self.store.write([return_write("1", "db")]), [True])
        self.assertEqual((self.jids(), list(self.store.returns("1"))), (["1"], ["db"]))

    def test_outlasts_a_restart(self):
        self.store.write([job_write("1"), return_write("1", "web")])
        self.store.close()
        self.store = self.open_store()
        self.assertEqual((self.jids(), list(self.store.returns("1"))), (["1"], ["web"]))
