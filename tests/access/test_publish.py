"""The command `publish`, and user keys."""

import os
import shutil
import stat

from twisted.trial.unittest import SkipTest

from tmaster.access.auth.user_keys import UserKeys
from tmaster.app.accounts import account_to_become, acting_as
from tmaster.errors import LimitExceeded
from tmaster.runtime.threads import InlineThreads
from tmaster.sansio.find_job import FIND_JOB

from .world import FLEET, PASSWORD, AccessCase, login

OTHER = "daemon"  # An account that every system has.
WEB_ONLY = [{"web*": ["test.*"]}]


class PublishTests(AccessCase):
    def test_reply_events_and_job(self):
        self.start()
        self.delivery.absent = {"web2"}
        stored = []
        self.bus.subscribe(lambda event: stored.append(self.done(self.jobs.cache.load(event.data["jid"]))), "salt/job/")
        reply = self.publish(["web1", "web2", "nobody"], "test.echo", ["hi"], tgt_type="list", user="sudo_joe")
        jid = reply["load"]["jid"]
        load = {"jid": jid, "minions": ["web1", "web2"], "missing": ["nobody"], "away": ["web2"]}
        self.assertEqual(reply, {"enc": "clear", "load": load})
        self.assertEqual(self.tags(), [jid, f"salt/job/{jid}/new", f"salt/job/{jid}/publish"])
        job = {"jid": jid, "fun": "test.echo", "arg": ["hi"], "tgt": ["web1", "web2", "nobody"], "tgt_type": "list"}
        self.assertEqual(self.delivery.jobs[0].to_wire(), {**job, "user": "sudo_joe", "ret": ""})
        self.assertLessEqual({**job, "missing": ["nobody"]}.keys(), self.events[1].data.keys())
        self.assertEqual(stored[0].minions, ["web1", "web2"])
        self.assert_kept_secret(self.key())

    def test_options_that_reach_the_minions(self):
        self.start(master_id="top", fleet=["db1"])
        options = {"delimiter": "|", "metadata": {"a": 1}, "show_jid": True, "serial": 9, "auth_list": []}
        self.publish("role|db", tgt_type="grain", kwargs=options, key=self.key(), jid="20260101000000000001", to=3)
        [job] = self.delivery.jobs
        self.assertEqual(job.extras, {"delimiter": "|", "metadata": {"a": 1}, "master_id": "top"})
        self.assertEqual(job.jid, "20260101000000000001")

    def test_minions_return_to_the_external_job_cache(self):
        self.start(ext_job_cache="sql")
        for ret in ("", "mail", "mail,sql"):
            self.publish(ret=ret)
        self.assertEqual([job.ret for job in self.delivery.jobs], ["sql", "mail,sql", "mail,sql"])

    def test_node_groups_are_expanded(self):
        self.start(nodegroups={"front": "web*"})
        self.assertEqual(self.publish("front", tgt_type="nodegroup")["load"]["minions"], ["web1", "web2"])
        self.assertEqual(self.delivery.jobs[0].tgt_type, "compound")

    def test_no_match(self):
        self.start()
        error = "Master could not resolve minions for target x*"
        self.assertEqual(self.publish("x*"), {"enc": "clear", "load": {"jid": None, "minions": [], "error": error}})
        self.assertEqual(self.events, [])

    def test_malformed_requests_are_explained(self):
        self.start()
        for load in ({"jid": "../x"}, {"fun": []}, {"fun": ["a.b", "c.d"], "arg": [[]]}, {"tgt": None}, {"ret": 5}):
            self.assertEqual(self.verdict(**load), "SaltInvocationError", load)
        self.assertEqual(self.verdict("(", tgt_type="pcre"), "no match")
        self.assertIn("4096 characters", self.publish("*a" * 3000)["error"]["message"])

    def test_nothing_is_saved_or_announced_while_delivery_refuses(self):
        self.start()
        self.delivery.refusal = LimitExceeded("the queue is full")
        self.assertEqual(self.verdict(jid="20260101000000000001"), "PublishError")
        self.assertIsNone(self.done(self.jobs.cache.load("20260101000000000001")))

    def test_blacklist_binds_root_and_logins(self):
        self.start({"*": [".*"]}, publisher_acl_blacklist={"users": ["bob", "guest"], "modules": ["cmd.*"]})
        self.assertEqual(self.verdict(fun=["test.ping", "cmd.run"], arg=[[], []]), "AuthorizationError")
        self.assertEqual(self.verdict(kwargs=login("bob")), "AuthorizationError")
        self.assertEqual(self.verdict(kwargs=login(), user="guest"), "AuthorizationError")
        self.assertEqual(self.verdict(kwargs=login()), "sent")

    def test_a_login_publishes_under_its_name_within_its_acl(self):
        self.start({"ada": [{"G@role:web": ["test.*"]}, {"G@": [".*"]}]}, fleet=FLEET)
        self.assertEqual(self.verdict("web*", kwargs=login()), "sent")
        self.assertEqual(self.delivery.jobs[0].user, "ada")
        self.assertEqual(self.verdict("*", kwargs=login()), "AuthorizationError")
        self.assertEqual(self.verdict("web1", "cmd.run", kwargs=login()), "AuthorizationError")
        self.assertEqual(self.verdict("web1", kwargs=login(password=PASSWORD + "!")), "AuthenticationError")
        self.assertEqual(self.tags("error"), ["salt/job/error"] * 3)
        self.assert_kept_secret(PASSWORD)

    def test_expanded_matching(self):
        rights = {"ada": [*WEB_ONLY, {"db*": ["test.ping"]}]}
        self.start(rights)
        self.assertEqual(self.verdict(kwargs=login()), "AuthorizationError")
        self.reload(rights, **{"auth.enable_expanded_auth_matching": True})
        self.assertEqual(self.verdict(kwargs=login()), "sent")
        self.assertEqual(self.delivery.jobs[0].tgt, sorted(FLEET))
        self.assertEqual(self.verdict(fun="test.echo", kwargs=login()), "AuthorizationError")

    def test_grain_rights_need_known_grains(self):
        self.start({"ada": [{"G@role:web": [".*"]}]}, minion_data_cache=False)
        self.assertEqual(self.verdict("db1", kwargs=login()), "AuthorizationError")

    def test_a_user_may_repeat_only_their_own_jid(self):
        self.start({"*": WEB_ONLY})
        jid = self.publish("web1", kwargs=login())["load"]["jid"]
        self.assertEqual(self.verdict("web2", kwargs=login(), jid=jid), "sent")
        self.assertEqual(self.verdict("web2", kwargs=login("bob"), jid=jid), "AuthorizationError")

    def test_only_from_this_host_and_the_allow_list(self):
        self.start({"ada": [".*", "@runner"]}, tmaster={"access": {"allow_from": ["127.0.1.0/24"]}})
        for address in ("127.0.0.1", "::1", "::ffff:127.0.0.1", "127.0.1.9"):
            self.assertEqual(self.verdict(address=address), "sent", address)
        token = self.send("mk_token", **login())["token"]
        self.events.clear()
        for address in ("127.0.0.2", ""):
            self.assertEqual(self.verdict(address=address), "AuthenticationError")
            self.assertEqual(self.send("mk_token", address, **login()), "")
            self.assertEqual(self.send("get_token", address, token=token), {})
            self.assertIn("error", self.send("runner", address, fun="a.b", key=self.key()))
        self.assertEqual(self.events, [])
        self.assertIn("tmaster.access.allow_from", self.log())

    def test_reload(self):
        self.start({"ada": WEB_ONLY})
        token = {"token": self.send("mk_token", **login())["token"]}
        self.assertEqual(self.verdict("db1", kwargs=token), "AuthorizationError")
        self.reload({"ada": [".*", "*"]}, publisher_acl={OTHER: ["test.ping"]})
        self.assertEqual(self.verdict("db1", kwargs=token), "sent")
        self.assertIn("'*' allows nothing", self.log())
        key = self.key(OTHER)
        self.assertEqual(self.verdict(key=key), "sent")
        self.reload()
        self.assertEqual(self.verdict(kwargs=token), "AuthenticationError")
        self.assertEqual(self.verdict(key=key), "AuthenticationError")


class FindJobTests(AccessCase):
    def job(self, tgt="web*", **load):
        return self.publish(tgt, "test.sleep", [60], **load)["load"]["jid"]

    def poll(self, *arg, tgt="web1", **load):
        return self.verdict(tgt, FIND_JOB, arg, **{"kwargs": login(), **load})

    def test_own_jobs_only(self):
        for rights in (WEB_ONLY, ["test.*"], [*WEB_ONLY, FIND_JOB]):
            self.start({"*": rights})
            own, others = self.job(kwargs=login()), [self.job(), self.job(kwargs=login("bob")), "20200101000000000001"]
            for arg in (own, f"jid={own}", {"jid": own, "__kwarg__": True}):
                self.assertEqual(self.poll(arg), "sent", (rights, arg))
            for other in others:
                for arg in ([other], [], [own, f"jid={other}"], [f"jid={own}", f"jid={other}"], [other, f"jid={own}"]):
                    self.assertEqual(self.poll(*arg), "AuthorizationError", (rights, arg))
                for funs, args in (([FIND_JOB], [[other]]), ([FIND_JOB] * 2, [[own], [other]])):
                    self.assertEqual(self.verdict("web1", funs, args, kwargs=login()), "AuthorizationError")

    def test_who_could_see_the_job_anyway_may_ask(self):
        self.start({"ada": [{"web*": ["saltutil.*"]}], "bob": [*WEB_ONLY, "@jobs"]})
        jid = self.job("*")
        self.assertEqual([self.poll(jid, tgt=id) for id in ("web1", "db1")], ["sent", "AuthorizationError"])
        self.assertEqual(self.poll(jid, kwargs=login("bob")), "sent")

    def test_a_poll_reaches_and_names_only_the_minions_of_the_job(self):
        self.start({"ada": WEB_ONLY})
        jid = self.job(kwargs=login())
        for tgt, kind in (("*", "glob"), ("web1,web2,db1", "list"), ("web1,web2,ghost", "list")):
            reply = self.publish(tgt, FIND_JOB, [jid], tgt_type=kind, kwargs=login())["load"]
            self.assertEqual((reply["minions"], reply["missing"]), (["web1", "web2"], []))
            self.assertEqual(self.delivery.jobs[-1].tgt, ["web1", "web2"])
        self.assertEqual([self.poll(jid, tgt=id) for id in ("db1", "ghost")], ["no match"] * 2)

    def test_a_poll_cannot_steer(self):
        self.start({"ada": WEB_ONLY})
        steering = login() | {"ret_kwargs": {"filename": "x"}}
        self.assertEqual(self.poll(self.job(kwargs=login()), kwargs=steering), "AuthorizationError")

    def test_a_poll_goes_on_to_the_minions_that_a_syndic_named(self):
        self.start({"ada": WEB_ONLY}, order_masters=True)
        jid = self.job(kwargs=login())
        self.done(self.jobs.cache.save_syndic_minions(jid, "relay", ["web9"]))
        self.assertEqual(self.poll(jid, tgt="web9,db9", tgt_type="list"), "sent")
        self.assertEqual(self.delivery.jobs[-1].tgt, ["web9"])

    def test_a_lower_master_tells_the_upper_masters_users_apart(self):
        self.start()
        ada, bob = ({"key": self.key(), "kwargs": {"auth_list": ["test.*"], "user": name}} for name in ("ada", "bob"))
        own, roots = self.job(**ada), self.job()
        self.assertEqual(self.poll(own, **ada), "sent")
        self.assertEqual([self.poll(roots, **ada), self.poll(own, **bob)], ["AuthorizationError"] * 2)
        self.assertEqual(self.poll("20200101000000000001", tgt="elsewhere", **ada), "no match")


class SyndicTests(AccessCase):
    def test_upper_master_sends_rights_and_needs_no_match(self):
        self.start({"ada": ["test.ping"]}, order_masters=True)
        self.assertEqual(self.verdict("below", to=7), "sent")
        self.assertEqual(self.verdict("below", kwargs=login()), "sent")
        extras = [job.extras for job in self.delivery.jobs]
        self.assertEqual(extras, [{"auth_list": [], "to": 7}, {"auth_list": ["test.ping"], "to": 5}])

    def test_restricted_user_cannot_reach_unknown_minions(self):
        """CVE-2022-22941."""
        self.start({"ada": WEB_ONLY}, order_masters=True)
        self.assertEqual(self.verdict("below", kwargs=login()), "AuthorizationError")
        self.assertEqual(self.verdict("web1", kwargs=login()), "sent")

    def test_lower_master_applies_them_for_its_own_key_only(self):
        self.start(publisher_acl={OTHER: WEB_ONLY})
        self.assertEqual(self.verdict("web1", key=self.key(), kwargs={"auth_list": WEB_ONLY}), "sent")
        self.assertEqual(self.verdict("db1", key=self.key(), kwargs={"auth_list": WEB_ONLY}), "AuthorizationError")
        for claimed in ([], [".*"]):
            self.assertEqual(
                self.verdict("db1", key=self.key(OTHER), kwargs={"auth_list": claimed}), "AuthorizationError"
            )


class UserKeyTests(AccessCase):
    def test_files(self):
        """CVE-2020-17490."""
        self.addCleanup(os.umask, os.umask(0))
        self.cache.mkdir(0o700)
        self.start(publisher_acl={"dae*": WEB_ONLY, "no-such-account": WEB_ONLY})
        path = self.cache / f".{OTHER}_key"
        self.assertEqual((len(path.read_text()), stat.S_IMODE(path.stat().st_mode)), (76, 0o600))
        self.assertEqual(path.owner() == OTHER, os.geteuid() == 0)
        self.assertEqual(stat.S_IMODE(self.cache.stat().st_mode), 0o701)
        self.assertFalse((self.cache / ".no-such-account_key").exists())

    def test_without_client_acl_verify_any_name_gets_a_key(self):
        self.start(publisher_acl={"no-such-account": WEB_ONLY, "../x": WEB_ONLY}, client_acl_verify=False)
        self.assertEqual(self.verdict("web1", key=self.key("no-such-account")), "sent")

    def test_a_key_is_kept_unless_it_was_exposed_or_emptied(self):
        self.start()
        first, path = self.key(), self.cache / ".root_key"
        self.start()
        self.assertEqual(self.key(), first)
        path.chmod(0o644)
        self.start()
        self.assertEqual(self.verdict(key=first), "AuthenticationError")
        path.write_text("")
        self.start()
        self.assertEqual((self.verdict(key=""), self.verdict()), ("AuthenticationError", "sent"))

    def test_keys_are_handed_over_before_root_is_given_up(self):
        if os.geteuid() != 0:
            raise SkipTest("only root can act as another account")
        self.root.chmod(0o755)
        self.cache.mkdir()
        shutil.chown(self.cache, "nobody")
        config = self.configuration(publisher_acl={OTHER: WEB_ONLY}).access
        keys = UserKeys(config, self.cache, "nobody", InlineThreads())
        keys.privilegedStartService()
        with acting_as(account_to_become("nobody")):
            keys.startService()
        for account in (OTHER, "nobody"):
            self.assertEqual((self.cache / f".{account}_key").owner(), account)
            self.assertEqual((keys.account_of(self.key(account)), keys.is_own(account)), (account, account != OTHER))

    def test_the_key_says_who_calls(self):
        self.start(publisher_acl={OTHER: [*WEB_ONLY, "@runner", {"@wheel": ".*"}]})
        key = self.key(OTHER)
        for claimed in ("root", "sudo_root", OTHER, None):
            self.assertEqual(self.verdict("db1", key=key, user=claimed), "AuthorizationError")
            self.assertEqual(self.verdict("web1", key=key, user=claimed), "sent")
            self.assertEqual(self.delivery.jobs[-1].user, OTHER)
            for cmd in ("runner", "wheel"):
                self.assertEqual(
                    self.send(cmd, fun="a.b", key=key, user=claimed)["error"]["name"], "UserAuthenticationError"
                )

    def test_sudo_acl(self):
        self.start(publisher_acl={"joe": WEB_ONLY})
        self.assertEqual(self.verdict("db1", user="sudo_joe"), "sent")
        self.reload(publisher_acl={"joe": WEB_ONLY}, sudo_acl=True)
        self.assertEqual(self.verdict("db1", user="sudo_joe"), "AuthorizationError")
        self.assertEqual(self.verdict("web1", user="sudo_joe"), "sent")
        self.assertEqual(self.verdict("web1", user="sudo_eve"), "AuthenticationError")
        self.assertEqual(self.verdict("db1"), "sent")
