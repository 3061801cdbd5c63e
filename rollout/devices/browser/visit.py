"""One episode's tabs, with no cookies or storage from before, kept on the allowed sites."""

import time
from typing import Any
from urllib.parse import urlsplit

from rollout.devices.browser.sites import Sites
from rollout.errors import DeviceFault

LONGEST_SETTLING = 5  # seconds, for a page whose requests never end
_ENDLESS = ("eventsource", "media", "websocket")
_DOWN = ("ERR_CONNECTION", "ERR_NAME_NOT_RESOLVED", "ERR_ADDRESS", "ERR_EMPTY_RESPONSE", "ERR_TIMED_OUT", "ERR_CERT")


class Visit:
    def __init__(self, chromium: Any, sites: Sites, size: tuple[int, int], settle_seconds: float) -> None:
        self.sites, self.settle_seconds = sites, settle_seconds
        self._context = context = chromium.new_context(
            viewport={"width": size[0], "height": size[1]},
            proxy=sites.proxy,
            accept_downloads=False,
            reduced_motion="reduce",
            service_workers="block",
        )
        self._pending: set[Any] = set()
        self._requests = 0
        self._left_for = self._failure = ""
        self._stranded = False  # on the way to the browser's error page
        context.route(sites.outside, self._refuse)  # unlike the proxy, this leaves the page as it was
        context.on("request", self._sent)
        context.on("requestfinished", lambda request: self._pending.discard(request))
        context.on("requestfailed", self._failed)
        context.on("dialog", lambda dialog: dialog.accept())  # it would be in no screenshot
        self.page = context.new_page()

    def open(self, url: str) -> None:
        from playwright.sync_api import Error

        try:
            reply = self.page.goto(url)
        except Error as error:
            cause = str(error).split(" at ")[0].splitlines()[0].removeprefix("Page.goto: ")
            if self._left_for or "ERR_PROXY" in cause:
                raise DeviceFault(f"{url} leads to {self._left_for or 'another site'}. Add it under sites") from None
            raise DeviceFault(f"{url} did not load: {cause}. Start the app, or correct the address") from None
        if reply and reply.status >= 400:
            raise DeviceFault(f"{url} answered with status {reply.status}. Correct the address, or mend the app")
        self.settle()

    def settle(self) -> str:
        """Waits for the page's requests, and turns to the newest tab. Gives the site that it was kept from, if any."""
        deadline, quiet = time.monotonic() + LONGEST_SETTLING, False
        while not quiet and time.monotonic() < deadline:
            idle, before = self._is_idle(), self._requests
            self._newest().wait_for_timeout(1000 * self.settle_seconds if idle else 10)
            quiet = idle and self._is_idle() and self._requests == before  # one may have come and gone meanwhile
        self._pending, self._stranded = set(), False
        if self._failure:
            raise DeviceFault(f"the app does not answer: {self._failure}")
        for tab in [tab for tab in self._context.pages[1:] if tab.url not in self.sites]:
            tab.close()
        self.page = self._newest()
        if self.page.url not in self.sites:  # a redirect, which has ended on the browser's error page
            self.page.go_back()
            if self.page.url not in self.sites:
                raise DeviceFault(f"the page left for {self._left_for or 'another site'}, and cannot go back")
        left_for, self._left_for = self._left_for, ""
        return left_for

    def close_tab(self) -> None:
        self.page.close()
        self.page = self._newest()

    @property
    def in_later_tab(self) -> bool:
        return len(self._context.pages) > 1

    def close(self) -> None:
        self._context.close()

    def _is_idle(self) -> bool:
        return not self._pending and not (self._stranded and self._newest().url in self.sites)

    def _newest(self) -> Any:
        if not self._context.pages:
            raise DeviceFault("the page has closed itself")
        return self._context.pages[-1]

    def _sent(self, request: Any) -> None:
        if request.resource_type not in _ENDLESS:
            self._pending.add(request)
            self._requests += 1

    def _refuse(self, route: Any) -> None:
        route.abort("aborted")

    def _failed(self, request: Any) -> None:
        self._pending.discard(request)
        if request.url in self.sites:
            if any(sign in (request.failure or "") for sign in _DOWN):
                self._failure = f"{_host(request.url)} gave {request.failure}"
        elif request.is_navigation_request() and not _in_frame(request):
            self._left_for, self._stranded = _host(request.url), "ERR_ABORTED" not in (request.failure or "")


def _in_frame(request: Any) -> bool:
    from playwright.sync_api import Error

    try:
        return request.frame.parent_frame is not None
    except Error:  # a new tab has no frame yet
        return False


def _host(url: str) -> str:
    """Without the rest, which may hold a token."""
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}"
