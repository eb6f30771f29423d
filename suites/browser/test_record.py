"""The pages of the record, and what an operator meets on the way between them."""

from playwright.sync_api import expect

from .driving import go, log_in, prepare_job, run_job
from .site import running_site
from .test_console import ConsoleCase

FITS = "(all) => all.filter((each) => each.scrollWidth > each.clientWidth).map((each) => each.textContent)"


class Record(ConsoleCase):
    def visit(self, address):
        self.page.goto(f"{self.url}/console/#/{address}")

    def test_each_count_leads_to_its_minions(self):
        page = self.open()
        run_job(page, "web0*", "state.apply", "nginx")
        expect(page.get_by_role("status")).to_have_text("9 of 9 returned")
        go(page, "Health")
        expect(page.locator(".chart polyline")).to_have_count(3)
        self.tab("Slowest").click()
        expect(page.locator(".states tbody tr").first).to_contain_text("service.running")
        page.locator(".tile", has_text="Failed").click()
        page.get_by_role("link", name="web03.fra").click()
        expect(page.locator("main h2")).to_contain_text(["Last run", "Last dry run", "History", "Grains"])
        expect(page.locator(".last-runs")).to_contain_text("service.running in nginx")
        page.get_by_role("link", name="All its jobs").click()
        expect(page.locator("tbody tr").first).to_contain_text("Failed")
        page.get_by_label("Search by user").fill("nobody")
        expect(page.locator("tbody tr")).to_have_count(0)

    def test_a_job_says_what_each_minion_is_doing(self):
        page = self.open()
        prepare_job(page, "web04.fra, edge00001.sin db01.fra", "test.hang")
        page.get_by_label("Match by").select_option("list")
        page.get_by_role("button", name="Run on 3 minions").click()
        expect(page.locator("summary .badge")).to_have_text(["At work", "Away", "Lost"])
        run_job(page, "web0[34]*", "state.apply", f"{'x' * 300} test=True")
        expect(page.get_by_role("heading", level=1)).to_contain_text("… test=true")
        expect(page.locator(".rows > details > summary .badge")).to_have_text(["Failed", "Would change"])
        expect(page.locator(".exit")).to_have_text(["exit 1", "exit 0"])
        expect(page.locator(".gist").first).to_contain_text("1 failed2 changed")
        expect(page.locator(".diff .removed").first).to_contain_text("--- a comment")
        self.tab("Failed").click()
        page.reload()
        expect(page.locator(".rows > details")).to_have_count(1)

    def test_next_goes_to_the_top_and_back_to_where_it_was(self):
        page = self.open("admin", "Fleet")
        page.locator("tbody a").nth(70).scroll_into_view_if_needed()
        page.get_by_role("button", name="Next").click()
        expect(page.locator(".pager")).to_contain_text("101")
        self.assertEqual(page.evaluate("scrollY"), 0)
        (link := page.locator("tbody a").nth(70)).click()
        page.locator(".grains .tree").first.wait_for()
        page.go_back()
        expect(link).to_be_in_viewport()

    def test_nothing_is_cut_on_a_small_screen(self):
        page = self.open("admin", "Fleet")
        page.locator("tbody tr").first.wait_for()
        self.assertEqual(page.locator("td, .scroller").evaluate_all(FITS), [])
        page.set_viewport_size({"width": 1024, "height": 768})
        go(page, "Keys")
        expect(page.get_by_label("Delete build01.ams")).to_be_in_viewport(ratio=1)
        self.assertEqual(page.locator(".scroller").evaluate_all(FITS), [])

    def test_a_minions_page_follows_its_key(self):
        page = self.open()
        self.visit("minion?id=edge00007.sin")
        for fun, more, text in (
            ("reject", {"include_accepted": True}, "Key rejected"),
            ("delete", {}, "no such minion"),
        ):
            self.api("/", {"client": "wheel", "fun": f"key.{fun}", "match": "edge00007.sin", **more})
            expect(page.locator("main")).to_contain_text(text)
        self.api("/", {"client": "wheel", "fun": "key.gen_accept", "id_": "edge00007.sin"})

    def test_a_twin_is_announced_and_a_key_that_has_moved_is_left_alone(self):
        page = self.open()
        self.visit("keys?search=edge00009")
        page.get_by_label("Accept edge00009.sin").click()
        expect(page.get_by_role("dialog")).to_contain_text("This replaces its accepted key.")
        page.keyboard.press("Escape")
        page.get_by_label("Delete edge00009.sin").click()
        self.api("/", {"client": "wheel", "fun": "key.accept", "match": "edge00009.sin"})
        page.get_by_role("dialog").get_by_role("button", name="Delete").click()
        expect(page.locator(".alert:visible")).to_contain_text("Not deleted, as the key has changed, moved or gone")

    def test_events_under_a_filter_are_kept(self):
        page = self.open()
        self.visit("events?search=salt/job/*/ret/db0*")
        expect(page.locator(".facts")).to_contain_text("Live")
        self.api("/", {"client": "local", "tgt": "[cd]*1.*a*", "fun": "test.ping"})
        expect(page.locator(".tag")).to_contain_text(["ret/db01.fra"])
        page.get_by_role("searchbox").fill("cache01")
        expect(page.locator(".tag")).to_contain_text(["ret/cache01.ams"])

    def test_a_lost_reply_an_absent_master_and_a_failed_logout_are_told(self):
        page = self.open()
        prepare_job(page, "db*", "test.ping")
        button = page.get_by_role("button", name="Run on")
        button.wait_for()
        page.route("**/*", lambda route: route.abort())
        button.click()
        expect(page.locator(".alert", has_text="may have gone out")).to_be_visible()
        expect(button).to_be_disabled()
        expect(page.locator(".notice")).to_contain_text("does not answer")
        page.get_by_role("button", name="Log out").click()
        expect(page.get_by_role("dialog")).to_contain_text("still logged in")
        page.unroute("**/*")
        expect(page.locator(".notice")).to_be_hidden()

    def test_tabs_follow_the_login_and_two_masters_keep_theirs_apart(self):
        page = self.open("admin", "Fleet")
        other = self.context.new_page()
        with running_site() as (url, _):
            log_in(other, url)
            other.goto(self.url)
        other.get_by_role("button", name="Log out").click()
        log_in(other, self.url, "intern")
        expect(page.locator(".account span")).to_have_text("intern")
        expect(page.locator("tbody tr")).to_have_count(12)

    def test_a_malformed_address(self):
        page = self.open()
        for address, text in {
            "fleet?state=x&offset=-1": "cache01.ams",
            "minion": "no such minion",
            "job?jid=..": "no such job",
            "keys?offset=1e99&state=%": "build01.ams",
            "health?days=x&order=y": "Drifted",
        }.items():
            self.visit(address)
            expect(page.locator("main")).to_contain_text(text)
            expect(page.locator(".alert:visible")).to_have_count(0)
