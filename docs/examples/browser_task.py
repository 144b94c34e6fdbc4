#!/usr/bin/env python3
"""Drives a sandbox's Chromium with Playwright: orders a shop's cheapest item, and gets the receipt."""

from e2b import Sandbox
from playwright.sync_api import Page, sync_playwright

# Served in the sandbox, so that the example needs no internet.
SHOP = """<!doctype html><title>Shop</title>
<form>
  <label><input type="radio" name="item" value="Lamp"> Lamp, $31</label>
  <label><input type="radio" name="item" value="Mug"> Mug, $7</label>
  <label><input type="radio" name="item" value="Desk"> Desk, $120</label>
  <input name="buyer" aria-label="Your name"> <button>Order</button>
</form>
<a download="receipt.txt" hidden>Receipt</a>
<script>
  const order = new URLSearchParams(location.search), link = document.querySelector('a')
  link.href = URL.createObjectURL(new Blob([`${order.get('item')} for ${order.get('buyer')}`]))
  link.hidden = !order.has('item')
</script>
"""


def order_cheapest(page: Page) -> None:
    page.goto("http://localhost:8000")  # the browser's localhost is the sandbox
    offers = page.locator("label").all_inner_texts()
    page.get_by_label(min(offers, key=lambda offer: int(offer.partition("$")[2])).strip()).check()
    page.get_by_label("Your name").fill("Ada")
    page.get_by_role("button", name="Order").click()
    page.get_by_role("link", name="Receipt").click()
    page.screenshot(path="shop.png")


def main() -> None:
    with Sandbox.create("browser") as sandbox, sync_playwright() as playwright:
        sandbox.files.write("shop/index.html", SHOP)
        sandbox.commands.run("python3 -m http.server -d shop 8000", background=True, timeout=0)
        sandbox.commands.run("until curl -s localhost:8000; do sleep 0.1; done")

        # The Python SDK has no public name for the sandbox's access token.
        url = f"wss://{sandbox.get_host(9222)}/?token={sandbox._envd_access_token}"
        # Without no_defaults, Playwright sends downloads to a temporary folder.
        browser = playwright.chromium.connect_over_cdp(url, no_defaults=True, timeout=120_000)
        order_cheapest(browser.contexts[0].new_page())

        sandbox.commands.run("until [ -s Downloads/receipt.txt ]; do sleep 0.1; done")
        print(sandbox.files.read("Downloads/receipt.txt"))


if __name__ == "__main__":
    main()
