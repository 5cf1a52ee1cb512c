"""Finds a Chromium for the report's tests. Run it to learn, by its status, whether there is one."""

import os
import shutil
import sys

from playwright.sync_api import sync_playwright

PHONE = {"viewport": {"width": 390, "height": 800}, "has_touch": True}


def find_browser(playwright):
    """Ubuntu's own Chromium is a snap, which cannot read the tests' files."""
    installed = (shutil.which(name) for name in ("chromium", "google-chrome"))
    for path in filter(None, [*installed, playwright.chromium.executable_path]):
        if os.path.exists(path) and not path.startswith("/snap/"):
            return path
    return None


if __name__ == "__main__":
    with sync_playwright() as found:
        sys.exit(0 if find_browser(found) else 1)
