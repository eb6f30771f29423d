"""A master in memory whose minions note what they run, and crashes at the writes to a run's log."""

import os
import random
from collections import Counter

from twisted.internet.defer import Deferred
from twisted.internet.task import deferLater

from tmaster.client import Order, Rollout
from tmaster.errors import StorageError

from ...content.pillar.site import write
from ...support import FleetCase, accepted, connected

NO_SALT = {"salt_helper": {"enabled": False}}


class Workers:
    """`mark.it WORD` notes `WORD@ID`. `outcomes` may hold its return, and `seconds` how long it takes."""

    def __init__(self, clock):
        self.clock, self.marks, self.outcomes, self.seconds, self.gates = clock, [], {}, {}, {}

    def equip(self, minion):
        at_work = {}

        def mark(word="it"):
            name, jid = f"{word}@{minion.id}", minion.jobs[-1]["jid"]
            self.marks.append(name)
            if isinstance(outcome := self.outcomes.get(name, True), Exception):
                raise outcome
            seconds = self.seconds.get(name, self.seconds.get("*", 0))
            at_work[jid] = self.gates.get(name) or deferLater(self.clock, seconds)
            return at_work[jid].addCallback(lambda _: at_work.pop(jid) and outcome)

        minion.functions |= {
            "mark.it": mark,
            "saltutil.find_job": lambda jid: {"jid": jid} if jid in at_work else {},
            "saltutil.kill_job": lambda jid: "killed" if at_work.pop(jid, None) else "",
        }
        return minion

    def hold(self, name):
        self.gates[name] = Deferred()
        return self.gates[name]


class RunCase(FleetCase):
    def begin(self, ids="abc", ours=None, **config):
        self.start(tmaster={**NO_SALT, **(ours or {})}, **config)
        self.fleet = Workers(self.master.reactor)
        self.minions = {id: self.fleet.equip(self.master.enrol(id)) for id in ids}
        self.marks = self.fleet.marks

    @property
    def runs(self):
        return self.master.service.runs

    def orchestrate(self, sls, files=None, **kwargs):
        write(self.master.states, {"o.sls": sls, **(files or {})})
        return self.master.wait(self.runs.orchestrate("o", **kwargs))

    def roll_out(self, *pace, target="*", **more):
        return self.master.wait(self.runs.roll_out(Order(target, "mark.it"), Rollout(*pace, **more)))

    def show(self, jid, after=0.5):
        self.master.advance(after)
        return self.master.wait(self.runs.show(jid))

    def ended(self, jid):
        return self.master.wait(self.runs.wait(jid), 600)

    def steer(self, jid, action):
        return self.master.wait(self.runs.steer(jid, action))


def statuses(view):
    return {step["id"]: step["status"] for step in view["steps"]}


def minions_by_status(view):
    found = {}
    for stage in view["steps"][0]["stages"]:
        for status, names in stage["minions"].items():
            found[status] = found.get(status, "") + "".join(names)
    return found


class CrashProperty:
    """For a test case with `store`, the class of the store, and `crash_site`, `restart` and `leader`."""

    SEEDS = range(int(os.environ.get("TMASTER_CRASH_SEEDS", "4")))

    def crashing(self, seed, jid_of):
        """Each crash comes just before or just after a write, and until the restart nothing more is stored."""
        chance, append = random.Random(seed), self.store.append
        fuse = [1000]

        def append_or_die(store, *args, **kwargs):
            fuse[0] -= 1
            if fuse[0] >= 0:
                return append(store, *args, **kwargs)
            if fuse[0] == -1 and chance.random() < 0.5:
                append(store, *args, **kwargs)
            raise StorageError("the master is dead")

        while len(connected(self.leader)) < len(accepted(self.leader)):  # Since the last crash.
            self.leader.advance(1)
        patch = self.patch(self.store, "append", append_or_die)
        jid = self.leader.wait(jid_of(self.leader.service.runs))
        for _ in range(4):
            fuse[0] = chance.randrange(5)
            self.leader.advance(chance.choice((0.1, 1, 3)))
            self.restart(lambda: fuse.__setitem__(0, chance.randrange(5)))
        patch.restore()
        view = self.leader.wait(self.leader.service.runs.wait(jid), 900)
        # A minion passes over a jid that it has had, so its marks alone would not show a second publish.
        events = (
            data for master in self.masters for data in master.fired("salt/job/*/new") if data["fun"] == "mark.it"
        )
        sent = {(data["_stamp"], data["arg"][0], minion) for data in events for minion in data["minions"]}
        self.assertEqual(len(sent), len({each[1:] for each in sent}), seed)
        return view

    def test_no_step_is_sent_twice_and_one_in_doubt_is_cleaned_up_after(self):
        fleet = self.crash_site("ab")
        fleet.seconds["*"] = 0.5
        for seed in self.SEEDS:
            trace, steps = self.leader.folder / f"trace{seed}", {}
            trace.touch()
            for name in ("whole", "batched"):
                job = [
                    {"name": "mark.it"},
                    {"tgt": "*"},
                    {"arg": [f"{name}{seed}"]},
                    {"batch": name == "batched" and 1},
                ]
                steps[name] = {"salt.function": job}
            steps["local"] = {"cmd.run": [{"name": f"echo local >> {trace}"}, {"retry": {"interval": 0}}]}
            steps["undo"] = {"test.succeed_with_changes": [{"onfail": list(steps)}]}
            order = list(steps)
            random.Random(seed).shuffle(order)
            for master in self.masters:
                write(master.states, {"o.sls": repr({name: steps[name] for name in order}).replace("False", "null")})
            found = statuses(self.crashing(seed, lambda runs: runs.orchestrate("o")))
            counts = Counter([*fleet.marks, *trace.read_text().split()])
            for name, marks in {
                "local": ["local"],
                **{n: [f"{n}{seed}@a", f"{n}{seed}@b"] for n in ("whole", "batched")},
            }.items():
                allowed = {"changed": {1}, "unknown": {0, 1}}[found[name]]
                self.assertLessEqual({counts[mark] for mark in marks}, allowed, (seed, name, found))
            self.assertEqual(found["undo"], "changed" if "unknown" in found.values() else "skipped", seed)

    def test_no_minion_of_a_rollout_runs_twice_or_is_left_out_unreported(self):
        fleet = self.crash_site("abcde")
        fleet.seconds["*"] = 0.5
        for seed in self.SEEDS:
            order, rollout = Order("*", "mark.it", [f"r{seed}"]), Rollout(["2", "1,2"][seed % 2])
            found = minions_by_status(self.crashing(seed, lambda runs, o=order, r=rollout: runs.roll_out(o, r)))
            self.assertEqual(sorted("".join(found.values())), list("abcde"), seed)
            for status, ids in found.items():
                allowed = {"succeeded": {1}, "unknown": {0, 1}}[status]
                self.assertLessEqual({fleet.marks.count(f"r{seed}@{id}") for id in ids}, allowed, (seed, found))
