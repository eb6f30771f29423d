"""`python -m suites.browser.screenshot` makes docs/console.png and docs/health.png anew."""

from pathlib import Path

from playwright.sync_api import expect

from .driving import chromium, go, log_in, run_job
from .site import running_site

DOCS = Path(__file__).parents[2] / "docs"

with running_site() as (url, _), chromium() as browser:
    page = browser.new_page(viewport={"width": 1280, "height": 780})
    log_in(page, url)
    run_job(page, "*.fra", "state.apply", "nginx")
    expect(page.get_by_role("status")).to_have_text("14 of 14 returned")
    page.screenshot(path=DOCS / "console.png")
    run_job(page, "web0[45]*", "state.apply", "test=True")
    go(page, "Health")
    page.get_by_role("button", name="Slowest").click()
    expect(page.locator("tbody tr")).to_have_count(10)
    page.screenshot(path=DOCS / "health.png")
