"""The routes of snapshots and forks. Their docstrings are the OpenAPI page."""

import time
from typing import Any

from fastapi import FastAPI
from pydantic import BaseModel, Field
from starlette.responses import Response

from fumehood.server.http import models
from fumehood.server.http.answers import NO_CONTENT, document
from fumehood.server.http.caller import Callers, caller_of
from fumehood.server.http.session_routes import changed
from fumehood.server.service import Service
from fumehood.server.snapshots import HeldSnapshot, Snapshots


class Restore(models.Strict):
    snapshot: str = Field(description="The id of one of your snapshots.")


class Fork(models.Strict):
    labels: models.Labels | None = Field(default=None, description="In place of its source's.")


class SnapshotSummary(BaseModel):
    id: str
    session: str = Field(description="The one that it was taken from, which may be closed.")
    language: str
    size: int = Field(description="Bytes, some of which it may share with other snapshots.")
    age: float = Field(description="Seconds.")


class SnapshotState(SnapshotSummary, models.WithEvents):
    pass


class SnapshotList(models.Document):
    snapshots: list[SnapshotSummary]
    held: int = Field(description="The bytes that count against your `snapshot_memory`.")


def add_snapshot_routes(
    app: FastAPI, service: Service, callers: Callers, snapshots: Snapshots
) -> None:
    tagged: dict[str, Any] = {"tags": ["snapshots"]}
    creates: dict[str, Any] = tagged | {"status_code": 201}

    @app.post("/v1/sessions/{id}/snapshots", response_model=SnapshotState, **creates)
    async def take_snapshot(id: str) -> Response:
        """Copy a WebAssembly session's variables and /tmp, between two runs."""
        caller = caller_of(session := service.session(id))
        return document(_summary(await snapshots.take(session)) | caller.take_events(), 201)

    @app.post("/v1/sessions/{id}/restore", response_model=models.ChangedSession, **tagged)
    async def restore(id: str, request: Restore) -> Response:
        """Go on from a snapshot, even if the session was over. On an error nothing has changed."""
        caller_of(session := service.session(id))
        snapshot = snapshots.find(request.snapshot).snapshot
        await service.between_runs(session, lambda box: box.restore(snapshot))
        return changed(session)

    @app.post("/v1/sessions/{id}/fork", response_model=models.ChangedSession, **creates)
    async def fork(id: str, request: Fork | None = None) -> Response:
        """Open a new session in this one's state, with its policy, tools and labels."""
        source = caller_of(session := service.session(id))
        caller, order = callers.new(source.opening, await snapshots.copy(session))
        caller.inherit_events(source)
        labels = session.labels if request is None or request.labels is None else request.labels
        return changed(await service.open(order, caller, labels), 201)

    @app.get("/v1/snapshots", response_model=SnapshotList, **tagged)
    async def list_snapshots() -> Response:
        """Your snapshots, oldest first. This is not a use of them."""
        found = [_summary(each) for each in snapshots.mine()]
        return document({"snapshots": found, "held": snapshots.ledger.held})

    @app.get("/v1/snapshots/{id}", response_model=SnapshotState, **tagged)
    async def get_snapshot(id: str) -> Response:
        """Like any use of a snapshot, or of its session, this puts off its expiry."""
        return document(_summary(snapshots.find(id)))

    @app.delete("/v1/snapshots/{id}", **tagged, **NO_CONTENT)
    async def delete_snapshot(id: str) -> None:
        """Its memory is freed once no open session rests on it."""
        snapshots.delete(snapshots.find(id))


def _summary(held: HeldSnapshot) -> dict[str, Any]:
    return {
        "id": held.id,
        "session": held.session,
        "language": held.language,
        "size": held.size,
        "age": round(time.monotonic() - held.made, 3),
    }
