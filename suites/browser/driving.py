"""Chromium, and the steps that most tests share."""

import contextlib
import shutil

from playwright.sync_api import expect, sync_playwright

from .site import PASSWORD

PATIENCE_MILLISECONDS = 60_000

expect.set_options(timeout=PATIENCE_MILLISECONDS)


@contextlib.contextmanager
def chromium():
    program = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if program is None:
        raise RuntimeError("these tests need Chromium: apt-get install chromium")
    with sync_playwright() as playwright:
        # No name resolves, so nothing can leave this machine.
        yield playwright.chromium.launch(
            executable_path=program, args=["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
        )


def log_in(page, url, user="admin", password=PASSWORD):
    page.set_default_timeout(PATIENCE_MILLISECONDS)
    page.goto(url)
    page.get_by_label("User name").fill(user)
    page.get_by_label("Password").fill(password)
    page.keyboard.press("Enter")
    expect(page.get_by_role("heading", name="Health")).to_be_visible()


def go(page, section):
    page.locator("nav").get_by_role("link", name=section).click()
    page.locator("nav [aria-current]", has_text=section).wait_for()


def prepare_job(page, target, fun, args=""):
    go(page, "Run")
    page.get_by_label("Target").fill(target)
    page.get_by_label("Function").fill(fun)
    page.get_by_label("Arguments").fill(args)


def run_job(page, target, fun, args=""):
    prepare_job(page, target, fun, args)
    page.get_by_role("button", name="Run on").click()
    page.locator(".progress .bar").wait_for()
