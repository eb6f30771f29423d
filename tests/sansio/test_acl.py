"""The grammar of access lists."""

from collections import defaultdict

from hypothesis import given, settings
from hypothesis import strategies as st
from twisted.trial.unittest import SynchronousTestCase

from tmaster.sansio.acl import Acl, Invocation, invocations, login_entries, name_matches, peer_entries

MEMBERS = {"web*": {"web1", "web2"}, "db*": {"db1"}}


def keywords(**values):
    return {**values, "__kwarg__": True}


def allows(entries, fun, arg=(), minions=("web1",), **options):
    return Acl(entries).allows_job(invocations(fun, arg), minions, defaultdict(set, MEMBERS), **options)


class JobTests(SynchronousTestCase):
    def test_patterns_are_anchored_at_the_start_only(self):
        self.assertTrue(allows(["test.ping"], "test.ping_x"))
        self.assertFalse(allows(["test.ping$"], "test.ping_x"))
        self.assertFalse(allows(["ping"], "test.ping"))

    def test_one_entry_must_cover_every_minion(self):
        entries = [{"web*": ["test.*"]}, {"db*": "test.*"}]
        self.assertTrue(allows(entries, "test.ping", minions=["web1", "web2"]))
        self.assertTrue(allows(entries, "test.ping", minions=["db1"]))
        self.assertFalse(allows(entries, "test.ping", minions=["web1", "db1"]))

    def test_no_known_minion_is_no_match(self):
        """CVE-2022-22941."""
        self.assertFalse(allows([{"web*": [".*"]}], "test.ping", minions=[]))
        self.assertTrue(allows([{"*": [".*"]}], "test.ping", minions=[]))

    def test_every_function_of_a_job_must_be_allowed(self):
        self.assertTrue(allows(["test.ping", {"web*": "cmd.run"}], ["test.ping", "cmd.run"], [[], ["id"]]))
        self.assertFalse(allows(["test.ping"], ["test.ping", "cmd.run"], [[], ["id"]]))
        self.assertFalse(allows(["test.ping"], ["saltutil.find_job", "cmd.run"], [["1"], ["id"]]))

    def test_expanded_matching_adds_up_the_entries_that_allow_the_call(self):
        entries = [{"web*": ["test.*", "cmd.run"]}, {"db*": ["test.ping", {"cmd.run": {"args": ["id$"]}}]}]
        for fun, arg, minions, expected in [
            ("test.ping", [], ["web1", "db1"], True),
            ("cmd.run", ["id"], ["web1", "db1"], True),
            ("cmd.run", ["reboot"], ["web1", "db1"], False),
            ("test.echo", [], ["web1", "db1"], False),
            ("test.ping", [], ["web1", "mail"], False),
            ("test.ping", [], [], False),
        ]:
            self.assertEqual(allows(entries, fun, arg, minions, expanded=True), expected, (fun, arg, minions))

    def test_arguments(self):
        entries = [{"*": [{"service.restart": [{"args": ["nginx", None]}, {"args": [80], "kwargs": {"a": "b.*"}}]}]}]
        for arg, expected in [
            (["nginx", "x"], True),
            (["nginx", "x", "more"], True),
            (["nginx"], False),
            (["sshd", "x"], False),
            ([80, keywords(a="bc", other=1)], True),
            ([80, keywords(a="c")], False),
            ([80], False),
        ]:
            self.assertEqual(allows(entries, "service.restart", arg), expected, arg)

    def test_keywords_are_read_as_a_minion_reads_them(self):
        by_name = [{"*": [{"pkg.remove": {"kwargs": {"name": "vim$"}}}]}]
        self.assertTrue(allows(by_name, "pkg.remove", ["name=vim"]))
        self.assertFalse(allows(by_name, "pkg.remove", [keywords(name="vim"), "name=sshd"]))
        self.assertFalse(allows(by_name, "pkg.remove", ["sshd", {"name": "vim", "__kwarg__": False}]))
        by_place = [{"*": [{"pkg.remove": {"args": ["vim"]}}]}]
        self.assertFalse(allows(by_place, "pkg.remove", ["vim=1", "sshd"]))

    def test_no_spelling_means_one_thing_here_and_another_to_the_minion(self):
        by_place = [{"*": [{"cmd.run": {"args": ["uptime$"]}}]}]
        self.assertTrue(allows(by_place, "cmd.run", ["cwd=/tmp", b"uptime"]))
        self.assertFalse(allows(by_place, "cmd.run", ["x=1\nreboot", "uptime"]))
        by_name = [{"*": [{"cmd.run": {"kwargs": {"cmd": "uptime$"}}}]}]
        for later in (b"cmd=reboot", {b"__kwarg__": True, "cmd": "reboot"}, {"__kwarg__": True, b"cmd": "reboot"}):
            self.assertFalse(allows(by_name, "cmd.run", [keywords(cmd="uptime"), later]), later)

    def test_what_is_not_understood_allows_nothing_and_warns(self):
        misspelt = {"*": [{"cmd.run": {"arg": ["ls"]}}]}
        for entry in ("*", None, {"web*": ".*", "db*": ".*"}, {"web*": None}, misspelt, {"*": [{"cmd.run": None}]}):
            self.assertFalse(allows([entry], "cmd.run", ["ls"]), entry)
            self.assertEqual(len(Acl([entry]).warnings), 1, entry)

    @settings(derandomize=True, max_examples=60, deadline=None, database=None)
    @given(
        st.lists(
            st.recursive(
                st.none()
                | st.integers()
                | st.sampled_from(["*", "(", "@", "@jobs", "web*", "test.ping", "a{99999999999}"]),
                lambda inner: (
                    st.lists(inner, max_size=2)
                    | st.dictionaries(
                        st.sampled_from(["*", "web*", "@runner", "test", "args", "kwargs"]), inner, max_size=2
                    )
                ),
            ),
            max_size=3,
        )
    )
    def test_no_shape_grants_a_function_that_it_does_not_name(self, entries):
        self.assertFalse(allows(entries, "cmd.run", ["id"]))
        self.assertFalse(Acl(entries).allows_function("wheel", Invocation("key.accept")))


class FunctionTests(SynchronousTestCase):
    def test_forms(self):
        for entry, kind, fun, expected in [
            (".*", "runner", "jobs.list_jobs", False),
            ("@runner", "runner", "jobs.list_jobs", True),
            ("@runners", "runner", "jobs.list_jobs", True),
            ("@runner", "wheel", "key.accept", False),
            ("@wheels", "wheel", "key.accept", True),
            ("@jobs", "runner", "jobs.active", True),
            ("@jobs", "runner", "jobsx.active", False),
            ({"@runner": ["manage.up"]}, "runner", "manage.up", True),
            ({"@runner": ["manage.up"]}, "runner", "manage.down", False),
            ({"@key": ["list_all"]}, "wheel", "key.list_all", True),
            ({"@key": ["list_all"]}, "wheel", "key.accept", False),
        ]:
            self.assertEqual(Acl([entry]).allows_function(kind, Invocation(fun)), expected, (entry, fun))

    def test_arguments(self):
        acl = Acl([{"@wheel": [{"key.accept": {"kwargs": {"match": r"web\d$"}}}]}])
        self.assertTrue(acl.allows_function("wheel", Invocation("key.accept", [], {"match": "web1"})))
        self.assertFalse(acl.allows_function("wheel", Invocation("key.accept", [], {"match": "*"})))


class TableTests(SynchronousTestCase):
    def entries(self, name, groups=(), permissive=False):
        table = {"ada": ["own"], "ops%": ["group"], "*": ["anyone"]}
        return list(login_entries(table, name, groups, permissive=permissive))

    def test_logins(self):
        self.assertEqual(self.entries("ada", ["ops"]), ["own", "group"])
        self.assertEqual(self.entries("bob", ["ops"]), ["group", "anyone"])
        self.assertEqual(self.entries("ada", permissive=True), ["own", "anyone"])

    def test_a_login_name_is_not_a_pattern_or_a_group(self):
        for name in ("a*", ".*", "*", "ops%"):
            self.assertEqual(self.entries(name), ["anyone"])

    def test_accounts_match_by_glob_or_whole_regex(self):
        self.assertTrue(name_matches("dev*", "dev1"))
        self.assertTrue(name_matches("^(?!sudo_).*$", "root"))
        self.assertFalse(name_matches("dev", "dev1"))
        self.assertFalse(name_matches("ada|bob", "adam"))

    def test_peers_add_up(self):
        self.assertEqual(peer_entries({"web": ["a"], ".*": ["b"], "1": ["c"]}, "web1"), ["a", "b"])
