"""Keeping the page to this computer. It can read any path that is typed into it, so no other site may drive it."""

from typing import Any

from starlette.datastructures import Headers, MutableHeaders
from starlette.middleware import Middleware
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

LOOPBACK = ("127.0.0.1", "localhost")
POLICY = "default-src 'self' 'unsafe-inline' 'unsafe-eval' data: blob:; frame-ancestors 'none'"


class _OwnPageOnly:
    """Refuses another site's requests, and one whose name was made to point here. Lets the page load nothing else."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def with_policy(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message)["Content-Security-Policy"] = POLICY
            await send(message)

        if scope["type"] == "lifespan" or _is_own(Headers(scope=scope)):
            await self._app(scope, receive, with_policy)
        else:
            await PlainTextResponse("This page answers only its own requests.", 403)(scope, receive, send)


def _is_own(headers: Headers) -> bool:
    host = headers.get("host", "")
    return host.partition(":")[0] in LOOPBACK and headers.get("origin") in (None, f"http://{host}")


LOCAL_ONLY: dict[str, Any] = {
    "server_name": LOOPBACK[0],
    "share": False,
    "ssr_mode": False,
    "mcp_server": False,
    "enable_monitoring": False,
    "run_history": False,
    "max_file_size": 1,  # byte: nothing is uploaded
    "app_kwargs": {"middleware": [Middleware(_OwnPageOnly)]},
}
