from twisted.trial.unittest import SynchronousTestCase

from tmaster.automation.reactor.service import FAILURE_TAG, STOP_SECONDS
from tmaster.fleet.events import Origin, Secret
from tmaster.testing import MemoryMaster

from ..content.pool.support import new_folder, write
from .world import AutomationCase

NOTE = "n: {runner.note.down: [{arg: [{{ data['n'] }}]}]}"


class ReactionCase(AutomationCase):
    def react(self, text, **options):
        self.file = write(self.folder / "r.sls", text)
        self.start(reactor=[{"app/*": [self.file]}], **options)

    def failures(self):
        return [(event["action"], event["error"]) for event in self.events(FAILURE_TAG)]


class ActionTests(ReactionCase):
    def test_local_in_both_styles(self):
        self.react("""
            a:
              local.state.apply:
                - tgt: {{ data['id'] }}
                - args:
                  - mods: {{ tag.split('/')[1] }}
                - ret: [mysql, redis]
                - metadata: {why: test}
            b:
              cmd.cmd.run:
                - tgt: [web, db]
                - tgt_type: list
                - arg: [uptime]
                - kwarg: {cwd: /}
        """)
        self.fire("app/nginx", {"id": "web"})
        jobs = {job.fun: job for job in self.outbox.jobs}
        state, command = jobs["state.apply"], jobs["cmd.run"]
        self.assertEqual((state.tgt, state.arg), ("web", [{"mods": "nginx", "__kwarg__": True}]))
        self.assertEqual((state.ret, state.extras["metadata"], state.user), ("mysql,redis", {"why": "test"}, "root"))
        self.assertEqual((command.tgt_type, command.arg), ("list", ["uptime", {"cwd": "/", "__kwarg__": True}]))

    def test_runner_wheel_and_caller_in_every_style_and_in_order(self):
        write(self.states / "_modules/mine.py", "def say(*a, **k): __salt__['event.send']('said', {'it': [a, k]})")
        self.react("""
            last: {runner.note.down: [{order: last}, {arg: [z]}]}
            c: {runner.note.down: [{arg: [1]}, {kwarg: {k: 2}}]}
            b: {runner.note.down: [{k: 3}]}
            a: {runner: [note.down, {args: {k: 4}}]}
            its-name: runner.note.name
            first: {wheel.note.down: [{order: 1}, {args: [{match: web}]}]}
            second: {wheel.note.down: [{order: "2"}, {args: [{match: db}]}]}
            many: {wheel.note.down: [{names: [x, y]}]}
            old: {caller.mine.say: [{args: [1, 2]}]}
            young: {caller.mine.say: [{args: [{k: 1}]}]}
        """)
        self.fire("app/x")

        def loose(id, **fields):
            return [{"name": id, "__id__": id, "__sls__": str(self.file), **fields}]

        expected = [[{"match": "web"}], [{"match": "db"}], [{"k": 4}], loose("b", k=3), [1, {"k": 2}], "its-name"]
        self.assertEqual(self.notes, [*expected, loose("many", name="x"), loose("many", name="y"), ["z"]])
        self.assertEqual([event["it"] for event in self.events("said")], [[[1, 2], {}], [[], {"k": 1}]])

    def test_a_runner_is_spared_the_fields_of_the_state_language(self):
        write(self.states / "_runners/own.py", "def say(name): __salt__['note.down'](name)")
        self.react("""
            a: {runner.note.name: [{key: k}, {require: [absent]}]}
            b: {runner.own.say: [{key: k}]}
            c: {runner.note.down: [{args: "{k: 1}"}]}
            d: {runner.note.name: [{typo: k}]}
        """)
        self.fire("app/x")
        self.assertEqual(self.notes, ["a", ["b"], [{"k": 1}]])
        self.assertEqual([action for action, _ in self.failures()], ["d"])

    def test_requisites_order_the_actions(self):
        self.react("""
            a: {runner.note.name: [{require: [c]}]}
            b: {runner.note.name: [{order: 1}, {watch: [{runner: a}]}]}
            c: {runner.note.name: [{onchanges: [{wheel: a}]}]}
            x: {runner.note.name: [{require: [y]}]}
            y: {runner.note.name: [{require: [x]}]}
        """)
        self.fire("app/x")
        self.assertEqual(self.notes, list("cabxy"))

    def test_the_next_action_waits_for_a_caller(self):
        self.react("a: caller.test.ping\nb: runner.note.name")
        self.operations.functions.add_runner("salt.cmd", lambda fun: self.hold())
        self.fire("app/x")
        self.assertEqual(self.notes, [])
        self.held[0].callback(True)
        self.assertEqual(self.notes, ["b"])

    def test_a_caller_needs_no_salt_for_files_and_sees_the_masters_grains(self):
        self.react(
            """
            {% set root = opts['root_dir'] %}
            a: {caller.file.touch: [{args: [{name: {{ root }}/touched}, {mtime: 5}]}]}
            b: {caller.file.write: [{args: [{{ root }}/written, {{ grains['site'] }}]}]}
            c: {caller.file.append: [{args: [{path: {{ root }}/log}, {args: [{{ grains['kernel'] }}, 2]}]}]}
            """,
            grains={"site": "oslo"},
        )
        (self.folder / "log").write_text("unfinished")
        self.fire("app/x")
        self.assertEqual((self.failures(), (self.folder / "touched").stat().st_mtime), ([], 5))
        texts = [(self.folder / name).read_text() for name in ("written", "log")]
        self.assertEqual(texts, ["oslo\n", "unfinished\nLinux\n2\n"])

    def test_files_from_the_file_server_and_globs_and_edits(self):
        write(self.states / "r.sls", NOTE)
        write(self.folder / "r.d/1.sls", "m: {runner.note.down: [{arg: [glob]}]}")
        self.start(reactor=[{"a": "salt://r.sls"}, {"[ab]": [f"{self.folder}/r.d/*.sls"]}])
        self.fire("a", {"n": 1})
        write(self.states / "r.sls", "{# nothing #}")
        self.fire("a", {"n": 2})
        self.assertEqual((self.notes, self.failures()), ([["glob"], [1], ["glob"]], []))

    def test_event_data_is_never_template_source(self):
        """CVE-2021-25283"""
        self.react("n: {runner.note.down: [{arg: [{{ data['n'] | json }}]}]}")
        self.fire("app/x", {"n": "{{ 6 * 7 }}"}, origin=Origin.MINION)
        self.assertEqual(self.notes, [["{{ 6 * 7 }}"]])

    def test_a_failure_fires_an_event_and_stops_no_other(self):
        broken = write(self.folder / "broken.sls", "{{ data['absent']['x'] }}\npassword: hunter2")
        mixed = write(
            self.folder / "mixed.sls",
            """
            aimless: local.test.ping
            odd: {nothing.known: []}
            unknown: runner.no.such
            works: {runner.note.down: [{arg: [1]}]}
            """,
        )
        self.start(reactor=[{"a": [broken, self.folder / "absent.sls", mixed]}, {FAILURE_TAG: [broken]}])
        self.fire("a")
        self.assertEqual(self.notes, [[1]])
        self.assertEqual([action for action, _ in self.failures()], [None, None, "odd", "aimless", "unknown"])
        self.assertNotIn("hunter2", str(self.failures()))


class FlowTests(ReactionCase):
    def test_a_runner_does_not_set_itself_off(self):
        self.start(reactor=[{"salt/run/*/ret": [write(self.folder / "r.sls", "n: runner.note.name")]}])
        self.runner("note.down", 1)
        self.clock.advance(0)
        self.assertEqual(self.notes, [[1], "n"])

    def test_another_masters_events_are_not_reacted_to(self):
        self.react(NOTE)
        self.fire("app/x", {"n": 1}, origin=Origin.CLUSTER)
        self.fire("app/x", {"n": 2}, origin=Origin.TOOL)
        self.assertEqual(self.notes, [[2]])

    def test_a_stuck_reaction_has_a_bounded_backlog_and_delays_no_other(self):
        rules = [{"slow": [write(self.folder / "s.sls", "h: runner.note.hold")]}]
        rules += [{"quick": [write(self.folder / "q.sls", NOTE)]}]
        self.start(reactor=rules, reactor_worker_hwm=3, reactor_worker_threads=2)
        for number in range(10):
            self.fire("slow")
            self.fire("quick", {"n": number})
        self.assertEqual(self.notes, [[number] for number in range(10)])
        self.assertEqual((len(self.held), self.base.metrics.gauges["reactions_waiting"].read()), (2, 3))
        self.assertEqual(self.base.metrics.counters["reactions_total"].value("dropped"), 4)
        for held in self.held:
            held.callback(None)
        self.assertEqual((len(self.held), self.area.reactions.backlog()), (6, 0))

    def test_stopping_leaves_nothing_behind(self):
        self.react("a: runner.note.hold\nb: runner.note.hold", reactor_worker_threads=1)
        self.fire("app/x")
        self.fire("app/x")
        stopped = self.services.stopService()
        self.clock.advance(STOP_SECONDS)
        self.successResultOf(stopped)
        self.assertEqual((len(self.held), self.clock.getDelayedCalls()), (1, []))

    def test_the_backlog_is_worked_off_before_a_stop(self):
        self.react("a: runner.note.hold", reactor_worker_threads=1)
        for _ in range(3):
            self.fire("app/x")
        stopped = self.services.stopService()
        for held in self.held:
            self.assertNoResult(stopped)
            held.callback(None)
        self.successResultOf(stopped)
        self.assertEqual((len(self.held), self.clock.getDelayedCalls()), (3, []))

    def test_reload(self):
        self.react(NOTE)
        self.reload(reactor=[{"other": [self.file]}])
        self.fire("app/x", {"n": 1})
        self.fire("other", {"n": 2})
        self.assertEqual(self.notes, [[2]])

    def test_a_map_in_a_file_of_its_own(self):
        file, rules = write(self.folder / "r.sls", NOTE), self.folder / "map.yaml"
        self.start(reactor=str(rules))
        for number, text in enumerate([f"- a: [{file}]", "- [broken", f"- other: [{file}]"]):
            write(rules, text)
            self.fire("a", {"n": number})
        self.assertEqual(self.notes, [[0], [1]])


class ManagingTests(ReactionCase):
    def test_runners(self):
        self.react(NOTE)
        self.assertTrue(self.runner("reactor.add", "more", str(self.file)).value["status"])
        self.assertFalse(self.runner("reactor.add", "more", "other.sls").value["status"])
        self.assertTrue(self.runner("reactor.delete", "app/*").value["status"])
        self.assertEqual(self.runner("reactor.list").value, [{"more": [str(self.file)]}])
        for number, leads in enumerate([False, True]):
            self.runner("reactor.set_leader", leads)
            self.assertIs(self.runner("reactor.is_leader").value, leads)
            self.fire("more", {"n": number})
        self.assertEqual(self.notes, [[1]])

    def test_events_need_the_masters_key_and_its_socket(self):
        self.start()
        key = (self.base.config.process.cachedir / ".root_key").read_text()
        tag, request = "salt/run/1/salt/reactors/manage/add", {"event": "a", "reactors": ["a.sls"]}
        self.fire(tag, {**request, "key": "wrong"}, origin=Origin.TOOL)
        self.fire(tag, request, origin=Origin.TOOL)
        self.fire(tag, {**request, "key": key}, origin=Origin.MINION)
        self.assertEqual(self.runner("reactor.list").value, [])
        self.fire(tag, request, origin=Origin.TOOL, secret=Secret({"key": key}))
        (answer,) = self.events("salt/reactors/manage/add-complete")
        self.assertEqual((answer["reactors"], answer["result"]["status"]), ([{"a": ["a.sls"]}], True))


class WholeMasterTests(SynchronousTestCase):
    def test_the_return_of_a_reactions_job_causes_the_next(self):
        master = MemoryMaster(new_folder(self), {"reactor": [{"salt/job/*/ret/web": ["salt://next.sls"]}]}).start()
        self.addCleanup(master.close)
        write(
            master.states / "next.sls",
            """
            {% if data['return'] < 3 %}
            again: {local.test.echo: [{tgt: web}, {arg: [{{ data['return'] + 1 }}]}]}
            {% endif %}
            """,
        )
        master.enrol("web")
        master.publish("web", "test.echo", 1)
        master.advance(1)
        self.assertEqual([data["return"] for data in master.fired("salt/job/*/ret/web")], [1, 2, 3])
