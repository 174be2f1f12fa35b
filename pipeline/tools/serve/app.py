"""The HTTP interface. An image is held only in memory, and only until it is answered."""

import asyncio
import json
import secrets
from collections.abc import Iterator
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager
from importlib.metadata import version
from importlib.resources import files
from typing import Annotated, Any, Literal
from urllib.parse import quote

from fastapi import Depends, FastAPI, Query, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse, JSONResponse
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from joblib import cpu_count
from pydantic import BaseModel, ConfigDict, Field
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from biorestore.result import Result, Status
from pipeline.core.errors import UserError
from pipeline.core.progress import log
from pipeline.tools.serve.live_models import LiveModels

MAX_BYTES, MAX_PIXELS = 32 * 2**20, 25_000_000
MAX_REQUESTS = max(32, 8 * cpu_count())  # Being received, waiting or being restored.
SECONDS_TO_SEND = 60
_LOOPBACK_NAMES = {"127.0.0.1", "localhost", "::1"}
_TRY_AGAIN = {"Retry-After": "1"}
_NO_MODEL = "No {} model is served: promote one, or start the server with a --model for it."
_PAGE_POLICY = (
    "default-src 'none'; connect-src 'self'; img-src blob: data:; script-src 'unsafe-inline'; "
    "style-src 'unsafe-inline'; frame-ancestors 'none'"
)


class IrisOptions(BaseModel):
    model_config = ConfigDict(extra="forbid")
    crop: bool = Field(False, description="Return only the square around the iris.")
    keep_size: bool = Field(False, description="Don't enlarge a frame whose iris is small.")


class FaceOptions(BaseModel):
    model_config = ConfigDict(extra="forbid")
    aligned: bool = Field(False, description="Take the image as one upright face.")


class Failure(BaseModel):
    status: Literal["refused", "error"]
    reason: str


class Health(BaseModel):
    status: Literal["ok", "no model"]
    models: dict[str, str] = Field(description="The name of each branch's model.")


_HEADERS = {
    "X-Biorestore-Status": "`restored` or `unchanged`.",
    "X-Biorestore-Reason": "Why it is unchanged, or what else was done to it. It may be empty.",
    "X-Biorestore-Model": "The model's name, percent-encoded.",
    "X-Biorestore-Warning": "Empty, unless the model was trained on the sample data.",
    "X-Biorestore-Details": "JSON: the measurements, and where the iris or the faces were.",
}
_FAILURES = {
    400: "The body isn't a readable image, or an option is wrong.",
    401: "The token is missing or wrong.",
    408: f"The body didn't arrive within {SECONDS_TO_SEND} seconds.",
    413: f"The body is over {MAX_BYTES // 2**20} MiB.",
    415: "The body is a form.",
    422: "The image is refused.",
    429: "The queue is full.",
    503: "There is no model at present.",
}
_BINARY = {"schema": {"type": "string", "format": "binary"}}
_OPERATION: dict[str, Any] = {
    "response_class": Response,
    "responses": {
        200: {
            "description": "The PNG. A restored one holds synthesised detail: never enrol it.",
            "content": {"image/png": _BINARY},
            "headers": {
                name: {"description": text, "schema": {"type": "string"}}
                for name, text in _HEADERS.items()
            },
        },
        **{code: {"description": text, "model": Failure} for code, text in _FAILURES.items()},
    },
    "openapi_extra": {
        "requestBody": {"required": True, "content": {"application/octet-stream": _BINARY}}
    },
}


def create_app(models: LiveModels, token: str = "") -> FastAPI:
    # FastAPI's own pages of documentation would load scripts from another site.
    app = FastAPI(title="biorestore", version=version("biorestore"), docs_url=None, redoc_url=None)
    app.add_exception_handler(HTTPException, _answer_failure)
    app.add_exception_handler(RequestValidationError, _answer_failure)
    page, queue = (files(__package__) / "page.html").read_text(encoding="utf-8"), _Queue(models)

    async def require_token(
        given: Annotated[
            HTTPAuthorizationCredentials | None, Depends(HTTPBearer(auto_error=False))
        ],
    ) -> None:
        if not (given and secrets.compare_digest(given.credentials.encode(), token.encode())):
            reason = "Send the server's token, as `Authorization: Bearer TOKEN`."
            raise HTTPException(401, reason, {"WWW-Authenticate": "Bearer"})

    guard = [Depends(require_token if token else _require_this_machine)]

    @app.post("/restore/iris", dependencies=guard, **_OPERATION)
    async def restore_iris(request: Request, options: Annotated[IrisOptions, Query()]) -> Response:
        """Finds the iris in a near-infrared frame, restores it, and blends it back in."""
        if options.crop and options.keep_size:
            raise HTTPException(400, "crop and keep_size ask for different outputs: give one.")
        return await queue.restore("iris", request, options)

    @app.post("/restore/face", dependencies=guard, **_OPERATION)
    async def restore_face(request: Request, options: Annotated[FaceOptions, Query()]) -> Response:
        """Enlarges a face crop or a photograph, and restores the small faces in it."""
        return await queue.restore("face", request, options)

    @app.head("/health", include_in_schema=False)
    @app.get("/health", responses={503: {"model": Health, "description": _FAILURES[503]}})
    async def health(response: Response) -> Health:
        """Says which models are being served."""
        names = {branch: info.name for branch, info in models.infos().items()}
        response.status_code = 200 if names else 503
        return Health(status="ok" if names else "no model", models=names)

    @app.get("/", include_in_schema=False)
    async def home() -> Response:
        return HTMLResponse(page, headers={"Content-Security-Policy": _PAGE_POLICY})

    return app


async def _require_this_machine(request: Request) -> None:
    """A proxy, or another site's page in a browser here, can reach loopback too."""
    headers = request.headers
    is_forwarded = "forwarded" in headers or "x-forwarded-for" in headers
    from_other_site = headers.get("sec-fetch-site") == "cross-site"
    if is_forwarded or from_other_site or request.url.hostname not in _LOOPBACK_NAMES:
        reason = "Requests from elsewhere need a token: start the server with BIORESTORE_TOKEN set."
        raise HTTPException(401, reason)


class _Queue:
    """Counts a request from before its body is read, so that memory is bounded too."""

    def __init__(self, models: LiveModels) -> None:
        self.models, self.length = models, 0

    async def restore(self, branch: str, request: Request, options: BaseModel) -> Response:
        with self._place():
            data, settings = await _body(request), options.model_dump() | {"max_pixels": MAX_PIXELS}
            if not (work := self.models.submit(branch, data, settings)):
                raise HTTPException(503, _NO_MODEL.format(branch))
            try:
                result, png = await asyncio.wrap_future(work)
            except BrokenProcessPool:
                raise HTTPException(503, "A process was killed: try again.", _TRY_AGAIN) from None
            except Exception as error:  # Its text could describe the image.
                log(f"Restoring failed: {error if isinstance(error, UserError) else type(error)}")
                raise HTTPException(500, "Restoring failed: the server's log says why.") from None
        return _answer(result, png)

    @contextmanager
    def _place(self) -> Iterator[None]:
        if self.length >= MAX_REQUESTS:
            raise HTTPException(429, "The queue is full: try again.", _TRY_AGAIN)
        self.length += 1
        try:
            yield
        finally:
            self.length -= 1


async def _body(request: Request) -> bytes:
    if request.headers.get("content-type", "").startswith("multipart/"):
        raise HTTPException(415, "Send the file's bytes and no form, as `curl --data-binary` does.")
    body, declared = bytearray(), int(request.headers.get("content-length", 0))
    try:
        async with asyncio.timeout(SECONDS_TO_SEND):
            chunks = request.stream()
            while max(declared, len(body)) <= MAX_BYTES:
                if (chunk := await anext(chunks, None)) is None:
                    return bytes(body)
                body += chunk
    except (TimeoutError, ClientDisconnect):
        raise HTTPException(408, _FAILURES[408]) from None
    raise HTTPException(413, _FAILURES[413])


def _answer(result: Result, png: bytes) -> Response:
    if result.status is Status.ERROR:
        advice = "the body must be the file's own bytes, as `curl --data-binary @FILE` sends them"
        raise HTTPException(400, f"{result.reason}; {advice}")
    if not png or not result.record:
        return JSONResponse({"status": result.status, "reason": result.reason}, 422)
    numbers = result.details | (result.iris.as_numbers() if result.iris else {})
    details: dict[str, Any] = {name: round(number, 3) for name, number in numbers.items()}
    if result.face_boxes:
        details["face_boxes"] = result.face_boxes
    model, warning = quote(result.record.model, ":/", errors="replace"), result.record.warning
    values = result.status, result.reason, model, warning, json.dumps(details)
    headers = dict(zip(_HEADERS, values, strict=True)) | {"Cache-Control": "no-store"}
    return Response(png, headers=headers, media_type="image/png")


async def _answer_failure(_: Request, error: Exception) -> Response:
    """Every failure has the same form."""
    if isinstance(error, RequestValidationError):
        first = error.errors()[0]
        known = "irises take crop or keep_size, and faces take aligned, each true or false"
        error = HTTPException(400, f"The option {first['loc'][-1]} is wrong: {known}.")
    assert isinstance(error, HTTPException)
    failure = {"status": Status.ERROR, "reason": error.detail}
    return JSONResponse(failure, error.status_code, error.headers)
