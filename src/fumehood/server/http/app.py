"""Puts the daemon's application together."""

from collections.abc import Collection
from pathlib import Path
from typing import Any

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.responses import FileResponse, Response
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp

from fumehood import __version__
from fumehood.server.background import BackgroundJobs
from fumehood.server.demo.routes import add_demo
from fumehood.server.http.answers import invalid, refuse
from fumehood.server.http.bodies import BoundedRoute
from fumehood.server.http.error_examples import error_responses
from fumehood.server.http.guard import Guard
from fumehood.server.http.routes import add_routes
from fumehood.server.refusal import Refusal
from fumehood.server.service import Service
from fumehood.server.token import Tokens

_ASSETS = Path(__file__).parent.parent / "assets"
_DESCRIPTION = (
    "Runs untrusted code under the operator's policy, which a request can narrow and never widen. "
    "To try a route here, press Authorize and give the daemon's token."
)


def make_app(service: Service, tokens: Tokens, names: Collection[str], *, mcp: bool) -> ASGIApp:
    endpoint, jobs = None, BackgroundJobs(service)
    if mcp:
        from fumehood.server.mcp.transports import HttpEndpoint

        endpoint = HttpEndpoint(service, jobs)
    app = FastAPI(
        title="fumehood",
        version=__version__,
        description=_DESCRIPTION,
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
        responses=error_responses(),
        generate_unique_id_function=lambda route: route.name,
        lifespan=(lambda _: endpoint.running()) if endpoint else None,
    )
    app.router.route_class = BoundedRoute
    add_routes(app, service, jobs)
    add_demo(app, service)
    if endpoint:
        app.router.add_route("/mcp", endpoint, include_in_schema=False)  # type: ignore[arg-type]
    _add_pages(app)
    _add_errors(app, service)
    _declare_token(app)
    return Guard(app, service, tokens, names)


def _add_pages(app: FastAPI) -> None:
    @app.get("/", include_in_schema=False)
    async def demo_page() -> Response:
        return FileResponse(_ASSETS / "demo.html")

    @app.get("/docs", include_in_schema=False)
    async def api_page() -> Response:
        return FileResponse(_ASSETS / "api.html")

    app.mount("/assets/swagger", StaticFiles(packages=[("fastapi_offline", "static")]))
    app.mount("/assets", StaticFiles(directory=_ASSETS))


def _add_errors(app: FastAPI, service: Service) -> None:
    @app.exception_handler(Refusal)
    async def refused(_: Request, refusal: Refusal) -> Response:
        return refuse(refusal, service.metrics)

    @app.exception_handler(RequestValidationError)
    async def malformed(_: Request, error: RequestValidationError) -> Response:
        return refuse(invalid(error.errors()), service.metrics)

    @app.exception_handler(HTTPException)
    async def unrouted(request: Request, error: HTTPException) -> Response:
        if error.status_code == 404:
            mcp = request.url.path == "/mcp"
            hint = "Start the server with `fumehood mcp --http`." if mcp else "See /docs."
            refusal = Refusal("not_found", f"there is no such route. {hint}")
        elif error.status_code == 405:
            refusal = Refusal("method", "this route does not take that method. See /docs.")
        else:
            refusal = Refusal("request", "the body is not JSON in UTF-8, or is nested too deeply")
        return refuse(refusal, service.metrics, error.headers)


def _declare_token(app: FastAPI) -> None:
    """The guard checks it before FastAPI sees a request, so FastAPI must be told."""
    describe = app.openapi

    def with_token() -> dict[str, Any]:
        schema = describe()
        schema["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
        return schema | {"security": [{"token": []}]}

    app.openapi = with_token  # type: ignore[method-assign]
