import atexit
import contextlib
import functools
import random
import re
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from playwright.sync_api import expect
from twisted.trial.unittest import SynchronousTestCase

from .driving import chromium, go, log_in, prepare_job, run_job
from .site import CONNECTED, HOSTILE, PENDING, running_site

FLEET = 10_000


@functools.cache
def shared():
    """One master and one browser serve all the tests."""
    stack = contextlib.ExitStack()
    site = stack.enter_context(running_site(FLEET))
    atexit.register(stack.close)  # After the start, so that it runs before the harness kills the master.
    return *site, stack.enter_context(chromium())


class ConsoleCase(SynchronousTestCase):
    def setUp(self):
        self.url, self.failures, browser = shared()
        self.context = browser.new_context(viewport={"width": 1280, "height": 800})
        self.addCleanup(self.context.close)
        self.page = self.context.new_page()
        self.faults = []
        self.page.on("pageerror", lambda error: self.faults.append(error.message))
        # A refusal by the content policy is only logged.
        self.page.on("console", lambda line: "Failed to load" in line.text or self.faults.append(line.text))
        self.page.on("request", lambda sent: sent.url.startswith(self.url) or self.faults.append(sent.url))

    def tearDown(self):
        self.assertEqual(self.faults, [])
        self.assertEqual(self.failures.read_text(), "")

    def open(self, user="admin", section=None):
        log_in(self.page, self.url, user)
        if section:
            go(self.page, section)
        return self.page

    def tab(self, label):
        return self.page.locator(".tabs button", has_text=label)

    def api(self, path, body):
        return self.context.request.post(self.url + path, data=body)

    def assertNoMarkup(self):
        self.assertEqual(self.page.locator("main img, main script, dialog script").count(), 0)
        self.assertIsNone(self.page.evaluate("window.hacked"))


class Console(ConsoleCase):
    def test_a_wrong_password_a_logout_and_an_ended_session(self):
        page = self.page
        page.goto(self.url)
        page.get_by_label("User name").fill("nobody")
        page.get_by_label("Password").fill("wrong")
        page.keyboard.press("Enter")
        expect(page.get_by_role("alert")).to_contain_text("password is wrong")
        self.open()
        self.assertEqual(page.evaluate("[document.cookie, localStorage.length, sessionStorage.length]"), ["", 0, 0])
        page.get_by_role("button", name="Log out").click()
        expect(page.get_by_label("Password")).to_be_visible()
        self.open()
        self.api("/logout", {})
        expect(page.get_by_role("alert")).to_have_text("Your session has ended.")

    def test_a_large_fleet_is_searched_and_paged(self):
        page = self.open("admin", "Fleet")
        expect(page.locator("tbody tr")).to_have_count(100)
        self.assertLess(page.locator("*").count(), 1500)
        page.get_by_role("button", name="Next").click()
        expect(page.locator(".pager")).to_contain_text("101–200 of 10,00")  # noqa: RUF001
        page.get_by_role("searchbox").fill("os:Debian edge0997")
        expect(page.locator("tbody a")).to_have_text([f"edge0997{last}.sin" for last in (2, 5, 8)])
        page.reload()
        page.get_by_role("link", name="edge09975.sin").click()
        expect(page.locator(".grains")).to_contain_text("10.0.39.226")

    def test_a_job_for_a_large_fleet(self):
        page = self.open()
        run_job(page, "*", "test.ping")
        expect(page.get_by_role("status")).to_contain_text(f"{len(CONNECTED)} of 10,00")
        expect(page.locator(".rows > details")).to_have_count(100)
        self.assertLess(page.locator("*").count(), 1500)

    def test_an_orchestration_is_a_live_graph_with_failures_first(self):
        page = self.open()
        started = self.api("/", {"client": "runner_async", "fun": "state.orchestrate", "arg": ["deploy"]})
        go(page, "Jobs")
        page.locator(f'[data-key="run {started.json()["return"][0]["jid"]}"]').click()
        expect(page.locator(".plan .node", has_text="wait").first).to_contain_text("Running")
        expect(page.locator(".plan .edge")).to_have_count(3)
        failure = page.locator(".card.run > .rows > details").first
        expect(failure.locator("> summary")).to_contain_text("upgrade")
        expect(failure.locator("details").first).to_contain_text("Failed")
        page.locator(".plan .node", has_text="drain").click()
        expect(page.locator("details[open]", has_text="drain").first).to_contain_text("web01.fra")
        page.get_by_role("button", name="Pause").click()
        page.get_by_role("button", name="Resume").click()
        page.get_by_role("button", name="Cancel").click()
        page.get_by_role("button", name="Kill it").click()
        expect(page.get_by_role("button", name="Resume from the failure")).to_be_visible()
        self.assertNoMarkup()

    def test_a_rollouts_stage_is_approved(self):
        page = self.open()
        body = {"job": {"tgt": "web0[12]*", "fun": "test.ping"}, "pace": {"batch": 1, "approve": True}}
        page.goto(f"{self.url}/console/#/job?jid={self.api('/master/runs', body).json()['jid']}")
        expect(page.locator(".plan .node").last).to_contain_text("To approve")
        page.get_by_role("button", name="Approve the next stage").click()
        expect(page.locator(".plan .node.good")).to_have_count(2)

    def test_returns_show_as_they_arrive(self):
        page = self.open()
        prepare_job(page, "web01*", "test.ping")
        expect(page.locator(".chip")).to_have_text(["web01.fra"])
        jid = self.api("/minions", {"tgt": "web01*", "fun": "test.ping"}).json()["return"][0]["jid"]
        page.goto(f"{self.url}/console/#/job?jid={jid}")
        expect(page.get_by_role("status")).to_have_text("1 of 1 returned")
        self.api("/minions", {"tgt": "web02*", "fun": "test.large", "jid": jid})
        expect(page.get_by_role("status")).to_have_text("2 of 2 returned")
        page.locator("summary", has_text="web02.fra").click()  # Too large for the stream, so it is fetched now.
        page.get_by_role("button", name="Show all 2,097,159 characters").wait_for()

    def sent(self):
        """Sends what the Run page shows, and gives that job as the master has stored it."""
        self.page.get_by_role("button", name="Run on").click()
        self.page.locator(".progress .bar").wait_for()
        return self.stored(self.page.url.rpartition("=")[2])

    def stored(self, jid):
        return self.context.request.get(f"{self.url}/master/jobs/{jid}").json()

    def test_a_line_is_split_as_the_shell_splits_it(self):
        page, chance = self.open(), random.Random(13)
        pieces = ["a", "é", " ", "\t", "'", '"', "\\", "\\", "\\$", "\\`", "'\\''", "=", "\xa0"]
        lines = [r"""say\"hi\" "\$HOME \n" 'it'\''s' '' a\ b"""]
        lines += ["".join(chance.choices(pieces, k=chance.randint(1, 8))) + "x" for _ in range(300)]
        lines = [line for line in lines if not re.search(r"\\\\[$`]", line)]  # The shell would expand those.
        split = """async (lines) => {
            const { words, quoted } = await import("./format.js");
            const back = (found) => [found, words(found.map(quoted).join(" "))];
            return lines.map((line) => { try { return back(words(line)) } catch { return [null, null] } });
        }"""
        for line, pair in zip(lines, page.evaluate(split, lines), strict=True):
            shell = subprocess.run(["sh", "-c", f"printf '%s\\0' {line}"], capture_output=True, text=True, check=False)
            self.assertEqual(pair, [None if shell.returncode else shell.stdout.split("\0")[:-1]] * 2, line)

    def test_run_again_sends_the_stored_values(self):
        page = self.open()
        arg = ["two\nlines #1", "1.10", "007", 2**53 + 1, "", 1.5, {"a": "no"}, {"n": "1e3", "__kwarg__": True}]
        job = {"tgt": "id|db01*", "tgt_type": "grain", "delimiter": "|", "fun": "test.arg", "arg": arg}
        page.goto(f"{self.url}/console/#/job?jid={self.api('/minions', job).json()['return'][0]['jid']}")
        expect(page.locator(".gist")).to_contain_text("9007199254740993")
        page.get_by_role("link", name="Run again").click()
        expect(page.locator(".options pre")).to_have_text(['"|"'])
        again = self.sent()
        self.assertEqual((again["arg"], again["minions"]), (arg, ["db01.fra"]))
        page.get_by_role("link", name="Run again").click()
        expect(page.get_by_label("Target")).to_have_value("id|db01*")
        page.get_by_label("Target").fill("id|db0*")
        page.get_by_label("Arguments").fill(page.get_by_label("Arguments").input_value() + " 8")
        expect(page.locator(".chip")).to_have_count(2)
        expect(page.locator(".arguments pre")).to_have_count(9)
        page.reload()
        self.assertEqual(self.sent()["arg"], [*arg[:-1], 8, arg[-1]])

    def test_arguments_are_read_as_on_a_command_line(self):
        page = self.open()
        prepare_job(page, "db01*", "test.arg", r"""007 "\"007\"" '{"a": [true]}' 'it'\''s' n=9007199254740993""")
        shown = ["7", '"007"', '{"a": [true]}', '"it\'s"', "9007199254740993"]
        expect(page.locator(".arguments pre")).to_have_text(shown)
        expect(page.locator(".arguments .name")).to_have_text(["1", "2", "3", "4", "n"])
        self.assertEqual(self.sent()["arg"], [7, "007", {"a": [True]}, "it's", {"n": 2**53 + 1, "__kwarg__": True}])
        page.get_by_role("link", name="Run again").click()
        typed = r"""7 '"007"' '{"a": [true]}' "it's" n=9007199254740993"""
        expect(page.get_by_label("Arguments")).to_have_value(typed)
        page.get_by_label("Arguments").fill("it's")
        expect(page.locator(".targets")).to_contain_text("A quote is not closed")
        go(page, "Jobs")
        expect(page.locator("tbody tr").first).to_contain_text("n=9007199254740993")
        page.get_by_label("Search by function").fill("test.none")
        expect(page.locator("tbody tr")).to_have_count(0)
        page.get_by_label("Search by function").fill("test.arg")
        expect(page.locator("tbody tr", has_text="n=9007199254740993")).to_have_count(1)

    def test_a_highstate_shows_failures_and_diffs_first(self):
        page = self.open()
        run_job(page, "*.fra", "state.apply")
        expect(page.get_by_role("status")).to_have_text("14 of 14 returned")
        expect(page.locator(".rows .id").first).to_have_text("web03.fra")
        expect(page.locator(".state .badge")).to_have_text(["Failed", "Changed"])
        expect(page.locator(".diff .added")).to_contain_text("TLSv1.3")
        self.tab("Changed").click()
        expect(page.locator(".rows > details")).to_have_count(5)

    def test_markup_shows_as_text_on_every_page(self):
        page = self.open("admin", "Fleet")
        expect(page.locator("tbody tr").first).to_contain_text(HOSTILE)
        self.assertNoMarkup()
        page.get_by_role("link", name=HOSTILE).click()
        expect(page.locator(".grains")).to_contain_text(HOSTILE)
        self.assertNoMarkup()
        run_job(page, "<img*", "state.apply", f"'{HOSTILE}'")
        expect(page.locator(".diff")).to_have_text(f"+{HOSTILE}")
        self.assertNoMarkup()
        for section, text in (("Health", HOSTILE), ("Jobs", "<img*"), ("Keys", PENDING[-1])):
            go(page, section)
            expect(page.locator("tbody")).to_contain_text(text)
            self.assertNoMarkup()
        go(page, "Events")
        expect(page.locator(".facts")).to_contain_text("Live")
        self.api("/", {"client": "local", "tgt": "<img*", "fun": "test.ping"})
        page.locator("summary", has_text=f"ret/{HOSTILE}").click()
        expect(page.locator(".facts")).to_contain_text("Paused")
        self.assertNoMarkup()

    def test_a_key_is_accepted_only_with_the_fingerprint_that_was_shown(self):
        page = self.open()
        go(page, "Keys")

        def other_fingerprint(route):  # As if the key had been replaced since.
            route.fulfill(
                json=(listing := route.fetch().json()) | {"keys": [listing["keys"][0] | {"fingerprint": "00"}]}
            )

        page.route("**/master/keys?*search=web14*", other_fingerprint)
        page.get_by_role("searchbox").fill("web14")
        expect(page.locator(".fingerprint")).to_have_text(["00"])
        page.get_by_label("Accept web14.fra").click()
        page.get_by_role("dialog").get_by_role("button", name="Accept").click()
        expect(page.locator(".alert:visible")).to_contain_text("Not accepted")
        page.get_by_role("searchbox").fill("web1")
        page.get_by_label("Accept web13.fra").click()
        expect(page.get_by_role("dialog")).to_contain_text(re.compile("([0-9a-f]{2}:){31}"))
        page.get_by_role("dialog").get_by_role("button", name="Accept").click()
        expect(page.locator("tbody .id")).to_have_text(["web14.fra"])
        page.get_by_label("Select all on this page").check()
        page.get_by_role("button", name="Reject 1", exact=True).click()
        page.get_by_role("dialog").get_by_role("button", name="Reject").click()
        expect(page.locator(".tabs button")).to_have_text(["Pending 0", "Accepted 4", "Rejected 1", "Denied 0"])
        self.api("/", {"client": "wheel", "fun": "key.delete", "match": "web13.fra"})

    def test_a_restricted_user(self):
        page = self.open("intern", "Fleet")
        expect(page.locator("nav span")).to_have_text(["Health", "Fleet", "Run", "Jobs", "Events"])
        expect(page.locator("tbody tr")).to_have_count(12)
        expect(page.locator("tbody")).not_to_contain_text("Debian")
        prepare_job(page, "db*", "test.ping")
        expect(page.locator(".targets")).to_contain_text("the ACL does not allow this target")
        page.get_by_label("Function").fill("cmd.run")
        expect(page.locator(".targets")).to_contain_text("the ACL does not allow this function")
        run_job(page, "web0*", "test.ping")
        expect(page.get_by_role("status")).to_have_text("9 of 9 returned")

    def test_by_keyboard_alone(self):
        page, keys = self.open(), self.page.keyboard
        keys.type("gf")
        page.get_by_role("searchbox").wait_for()
        keys.type("/db0")
        expect(page.locator("tbody tr")).to_have_count(2)
        for key in ("ArrowDown", "j", "Enter"):
            keys.press(key)
        expect(page.get_by_role("heading", level=1)).to_have_text("db02.fra")
        keys.type("gr")
        expect(page.get_by_label("Target")).to_be_focused()
        keys.type("db*")
        for _ in range(2):
            keys.press("Tab")
        keys.type("test.ping")
        page.get_by_role("button", name="Run on 2 minions").wait_for()
        keys.press("Enter")
        expect(page.get_by_role("status")).to_have_text("2 of 2 returned")

    def test_charts_and_themes(self):
        page = self.open()
        go(page, "Load")
        expect(page.locator(".chart b").first).to_have_text(str(len(CONNECTED)))
        for scheme, colour in {"light": "rgb(246, 247, 249)", "dark": "rgb(15, 17, 22)"}.items():
            page.emulate_media(color_scheme=scheme)
            expect(page.locator("body")).to_have_css("background-color", colour)

    def test_a_page_on_another_port_cannot_act_with_the_session(self):
        """It is the same site, so the browser does send the cookie."""
        self.open()
        server = self.enterContext(_blank_server())
        other = self.context.new_page()
        other.goto(f"http://127.0.0.1:{server.server_port}/")
        with other.expect_response(f"{self.url}/logout") as answer:
            other.set_content(f'<form method=post action="{self.url}/logout"><button>go</button></form>')
            other.get_by_role("button").click()
        self.assertEqual(answer.value.status, 403)
        self.assertEqual(self.context.request.get(f"{self.url}/master/session").status, 200)


@contextlib.contextmanager
def _blank_server():
    class Blank(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.send_header("Content-Type", "text/html")
            self.end_headers()

        def log_message(self, *args):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Blank) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()
