import os

from twisted.trial.unittest import SynchronousTestCase

from tmaster.client import CallFailed, Client, Event, NoMinions, Order, Password, Status, Token, Unreachable
from tmaster.client import events as event_socket
from tmaster.client.credentials import account_name
from tmaster.errors import AuthenticationError, AuthorizationError, ConfigError
from tmaster.sansio.wire.events import FILLER_TAG, TRIMMED

from .scripted import NO_ANSWER, STILL_AT_WORK, USER_KEY, ScriptedMaster, failure, ok

JOB = Order("*", "cmd.run")


def statuses(results):
    pairs = [(result.minion, result.status) for result in results]
    assert len(pairs) == len(dict(pairs)), f"a minion was reported twice: {pairs}"
    return dict(pairs)


class FollowingMixin:
    def setUp(self):
        self.master = ScriptedMaster(self, event_socket=self.event_socket)
        self.client = Client(self.master.config)

    def test_each_minion_gets_one_result(self):
        self.master.answers = {"good": ok(1), "bad": failure("no"), "mute": NO_ANSWER, "gone": ok(2)}
        self.master.away = ["gone"]
        self.assertEqual(
            statuses(self.client.follow(Order([*self.master.answers, "typo"], "cmd.run"))),
            {
                "good": Status.SUCCEEDED,
                "bad": Status.FAILED,
                "mute": Status.SILENT,
                "gone": Status.AWAY,
                "typo": Status.UNKNOWN,
            },
        )
        probes = [(load["fun"], load["tgt"]) for load in self.master.published[1:]]
        self.assertEqual(probes, [("saltutil.find_job", ["mute"])])

    def test_a_minion_at_work_is_waited_for(self):
        self.master.answers = {"slow": STILL_AT_WORK}
        self.assertEqual(self.client.run("*", "cmd.run")["slow"].value, "late")

    def test_a_minion_that_is_away_is_not_waited_for(self):
        self.master.answers, self.master.away = {"gone": ok(1)}, ["gone"]
        self.assertEqual(statuses(self.client.follow(JOB, timeout=10**6)), {"gone": Status.AWAY})


class PollingTests(FollowingMixin, SynchronousTestCase):
    event_socket = False

    def test_a_busy_master_is_asked_again(self):
        self.master.answers, self.master.refusals = {"a": ok(1)}, {"runner": "SaltMasterError"}
        run = self.client.follow(JOB)
        while self.master.requests[-1]["cmd"] != "runner":
            self.assertEqual(run.poll(1), [])
        self.master.refusals = {}
        self.assertEqual(statuses(run), {"a": Status.SUCCEEDED})

    def test_without_the_right_to_poll_the_error_names_both_ways(self):
        self.master.answers, self.master.refusals = {"a": ok(1)}, {"runner": "EauthAuthenticationError"}
        error = self.assertRaises(AuthorizationError, self.client.run, "*", "cmd.run")
        for part in ("20260102030405000001 was sent", "master_event_pub.ipc", "jobs.list_job"):
            self.assertIn(part, str(error))


class EventSocketTests(FollowingMixin, SynchronousTestCase):
    event_socket = True

    def test_the_job_cache_fills_in_after_a_lost_socket(self):
        self.master.answers = {"a": ok(1)}
        self.master.on_publish = lambda *_: self.master.drop_subscribers()
        self.assertEqual(self.client.run("*", "cmd.run")["a"].value, 1)

    def test_a_trimmed_return_is_fetched_whole(self):
        self.master.answers = {"a": ok({"stdout": TRIMMED}), "b": ok(TRIMMED)}
        self.master.functions["jobs.list_job"] = lambda jid: {"Result": {"a": ok({"stdout": "all"}), "b": ok("all")}}
        values = {minion: result.value for minion, result in self.client.run("*", "cmd.run").items()}
        self.assertEqual(values, {"a": {"stdout": "all"}, "b": "all"})
        self.assertEqual([load["cmd"] for load in self.master.requests], ["publish", "runner"])

    def test_a_backlog_does_not_make_a_minion_look_silent(self):
        self.master.answers = {"a": NO_ANSWER}
        run = self.client.follow(JOB, timeout=0)
        self.patch(event_socket, "_CHUNK", 64)
        for _ in range(50):
            self.master.fire("noise", {})
        self.master.give_return(run.jobs[0].jid, "a", ok(1))
        self.assertEqual(statuses(run), {"a": Status.SUCCEEDED})
        self.assertEqual(len(self.master.published), 1)

    def test_a_return_counts_only_under_its_own_tag(self):
        self.master.answers = {"a": NO_ANSWER}
        self.master.on_publish = lambda jid, _: self.master.fire(f"salt/job/{jid}/prog/b/0", {"id": "a", **ok(1)})
        self.assertEqual(statuses(self.client.follow(JOB)), {"a": Status.SILENT})

    def test_one_failed_function_of_several_fails_the_minion(self):
        self.master.answers = {"a": {"return": {}, "retcode": {"x.y": 0, "x.z": 3}}, "b": {"retcode": {"x.y": 0}}}
        results = self.client.run("*", "cmd.run")
        self.assertEqual([(one.ok, one.retcode) for one in results.values()], [(False, 3), (True, 0)])

    def test_held_minions_are_told_apart(self):
        self.master.answers, self.master.away = {"gone": ok(1)}, ["gone"]
        order = JOB._replace(hold=60, metadata={"ticket": 1})
        self.assertEqual(statuses(self.client.follow(order)), {"gone": Status.HELD})
        self.assertEqual(self.master.published[0]["kwargs"]["metadata"], {"ticket": 1, "hold": 60})

    def test_minions_below_a_syndic_are_awaited(self):
        master = ScriptedMaster(self, order_masters=True, syndic_wait=0.01)
        (master.folder / "cache/syndics").mkdir()
        (master.folder / "cache/syndics/syndic").touch()
        master.answers = {"syndic": NO_ANSWER}

        def relay(jid, load):
            if load["fun"] == "cmd.run":
                master.fire(f"syndic/syndic/{jid}", {"minions": ["low", "mute"]})
                master.give_return(jid, "low", ok(1))

        master.on_publish = relay
        self.assertEqual(statuses(Client(master.config).follow(JOB)), {"low": Status.SUCCEEDED, "mute": Status.SILENT})

    def test_events_are_filtered_by_tag(self):
        with self.client.events("salt/k*", "tmaster/*") as events:
            for tag in ("salt/auth", FILLER_TAG, "salt/key"):
                self.master.fire(tag, {"id": "a"})
            self.assertEqual(next(iter(events)), Event("salt/key", {"id": "a"}))
            self.master.drop_subscribers()
            self.assertRaises(Unreachable, list, events)


class RequestTests(SynchronousTestCase):
    def setUp(self):
        self.master = ScriptedMaster(self)
        self.master.answers = {"a": ok(1)}

    def test_a_publish_has_the_fields_of_salt(self):
        Client(self.master.config).run("a*", "cmd.run", "ls", cwd="/")
        expected = {"tgt": "a*", "tgt_type": "glob", "arg": ["ls", {"cwd": "/", "__kwarg__": True}], "jid": ""}
        expected |= {"user": account_name(os.geteuid()), "key": USER_KEY}
        self.assertEqual({name: self.master.published[0][name] for name in expected}, expected)

    def test_a_login_replaces_the_key(self):
        Client(self.master.config, Password("pam", "ann", "right")).publish(JOB)
        load = self.master.published[0]
        self.assertEqual((load["key"], load["kwargs"]["username"], load["kwargs"]["password"]), ("", "ann", "right"))

    def test_a_saved_token_stands_in_for_a_key(self):
        next((self.master.folder / "cache").glob(".*_key")).unlink()
        self.assertRaises(AuthenticationError, Client(self.master.config).publish, JOB)
        (self.master.folder / "salt_token").write_bytes(b"\xef\xbb\xbfabc\r\n")
        Client(self.master.config).publish(JOB)
        self.assertEqual(self.master.published[0]["kwargs"]["token"], "abc")

    def test_refusals_are_raised(self):
        client = Client(self.master.config)
        self.assertRaises(NoMinions, client.publish, Order(["nobody"], "test.ping"))
        self.assertIn("not available", str(self.assertRaises(CallFailed, client.runner, "no.such")))
        for error in (AuthenticationError, AuthorizationError):
            self.master.refusals = {"publish": error.__name__}
            self.assertRaises(error, client.publish, JOB)

    def test_no_repr_shows_a_secret(self):
        """CVE-2021-25284"""
        client = Client(ScriptedMaster(self, key_pass="marker").config)
        self.assertNotIn("marker", repr([client.settings, Token("marker"), Password("pam", "ann", "marker")]))

    def test_only_options_that_the_client_uses_are_checked(self):
        self.assertEqual(Client(ScriptedMaster(self, file_roots=7, timeout="3").config).settings.timeout, 3)
        error = self.assertRaises(ConfigError, Client, ScriptedMaster(self, ret_port="many").config)
        self.assertIn("ret_port", str(error))

    def test_saltrc_overlays_the_config(self):
        (self.master.folder / ".saltrc").write_bytes(b"\xef\xbb\xbftimeout: 42\r\n")
        self.assertEqual(Client(self.master.config).settings.timeout, 42)
