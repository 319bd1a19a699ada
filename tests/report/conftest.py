from support.browser import browser, chromium  # noqa: F401
