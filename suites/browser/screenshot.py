"""`python -m suites.browser.screenshot` makes docs/console.png anew."""

from pathlib import Path

from playwright.sync_api import expect

from .driving import chromium, log_in, run_job
from .site import running_site

with running_site() as (url, _), chromium() as browser:
    page = browser.new_page(viewport={"width": 1280, "height": 780})
    log_in(page, url)
    run_job(page, "*.fra", "state.apply", "nginx")
    expect(page.get_by_role("status")).to_have_text("14 of 14 returned")
    page.screenshot(path=Path(__file__).parents[2] / "docs/console.png")
