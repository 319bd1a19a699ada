from support.browser import browser, chromium  # noqa: F401
from support.serving import serve  # noqa: F401
