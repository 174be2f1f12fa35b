"""Sets a site up: the remote and its data, pools, deployments and automations. Safe to repeat."""

from contextlib import suppress
from datetime import timedelta
from typing import Any

import httpx
from prefect import get_client
from prefect.blocks.webhook import Webhook
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.actions import WorkPoolCreate
from prefect.client.schemas.objects import (
    ConcurrencyLimitConfig,
    ConcurrencyLimitStrategy,
    StateType,
)
from prefect.client.schemas.schedules import CronSchedule
from prefect.events import actions
from prefect.events.schemas.automations import AutomationCore, EventTrigger, Posture
from prefect.exceptions import ObjectAlreadyExists, ObjectNotFound
from prefect.schedules import Cron, Schedule
from prefect.types import SecretDict
from prefect.types.entrypoint import EntrypointType
from prefect.workers.process import ProcessWorker
from pydantic import SecretStr

from flows.pages import deployment_page
from flows.reproduce import reproduce
from flows.retrain import IDLE, PROMOTED, retrain
from flows.worker import POOLS, require_servers, stage
from pipeline.core.errors import UserError
from pipeline.site.deployment import share_workspace

_TAG, _WEBHOOK = "biorestore", "biorestore-webhook"
_SECONDS_BETWEEN_HEARTBEATS, _SECONDS_OF_SILENCE = 30, 100
_FINAL_STATES = ("Completed", "Failed", "Refused", "Cancelled", "Crashed")
_NEWS, _FAILURES = "biorestore: notify of news", "biorestore: notify of failures"


def deploy(
    remote: str, inbox: str, cron: str | None, timezone: str | None, webhook: str | None
) -> tuple[Schedule, str]:
    """Deploys the site, and returns its schedule and the address of Prefect's page for it.

    An option that is None stays as it was last deployed. An empty `webhook` removes the webhook.
    """
    require_servers()
    try:
        with get_client(sync_client=True) as client:
            schedule = _schedule(client, cron, timezone)
            template = ProcessWorker.get_default_base_job_template()
            for name in POOLS:
                with suppress(ObjectAlreadyExists):
                    pool = WorkPoolCreate(name=name, type="process", base_job_template=template)
                    client.create_work_pool(pool)
            remote_parameters = {"remote": remote, "settings": share_workspace(remote, inbox)}
            for name in POOLS:
                _deploy(stage, name, name)
            _deploy(reproduce, "site", "cpu", parameters=remote_parameters)
            nightly_id = _deploy(
                retrain,
                "nightly",
                "cpu",
                parameters=remote_parameters | {"inbox": inbox},
                schedules=[schedule],
                concurrency_limit=ConcurrencyLimitConfig(
                    limit=1, collision_strategy=ConcurrencyLimitStrategy.CANCEL_NEW
                ),
            )
            _replace_automation(
                client, "biorestore: end the runs of dead workers", _dead_run_automation()
            )
            _set_notifications(client, webhook, nightly_id)
    except httpx.HTTPError as error:
        raise UserError(
            f"Prefect's server refused the deployment ({str(error).splitlines()[0]}): check "
            "PREFECT_API_URL and PREFECT_API_AUTH_STRING."
        ) from None
    return schedule, deployment_page(nightly_id)


def _schedule(client: SyncPrefectClient, cron: str | None, timezone: str | None) -> Schedule:
    with suppress(ObjectNotFound):
        for existing in client.read_deployment_by_name("retrain/nightly").schedules:
            if isinstance(existing.schedule, CronSchedule):
                cron = cron or existing.schedule.cron
                timezone = timezone or existing.schedule.timezone
    cron, timezone = cron or "0 2 * * *", timezone or "UTC"
    try:
        CronSchedule(cron=cron, timezone=timezone)
    except ValueError:
        raise UserError(
            f"{cron!r} in {timezone!r} isn't a schedule: give one like '0 2 * * *' in UTC."
        ) from None
    return Cron(cron, timezone=timezone, slug="nightly")


def _deploy(flow: Any, name: str, pool: str, **options: Any) -> str:
    """Deploys a flow by module path, so workers run their installed code, and returns its id."""
    heartbeats = {"PREFECT_FLOWS_HEARTBEAT_FREQUENCY": str(_SECONDS_BETWEEN_HEARTBEATS)}
    deployment = flow.to_deployment(
        name,
        work_pool_name=pool,
        entrypoint_type=EntrypointType.MODULE_PATH,
        tags=[_TAG],
        job_variables={"env": heartbeats},
        **options,
    )
    return str(deployment.apply())


def _dead_run_automation() -> dict[str, Any]:
    """Marks a silent run as crashed, or a killed worker's run would block every later one."""
    alive = {f"prefect.flow-run.{event}" for event in ("Running", "heartbeat")}
    trigger = EventTrigger(
        match={"prefect.resource.id": "prefect.flow-run.*"},
        match_related={"prefect.resource.id": f"prefect.tag.{_TAG}"},
        after=alive,
        expect=alive | {f"prefect.flow-run.{state}" for state in _FINAL_STATES},
        for_each={"prefect.resource.id"},
        posture=Posture.Proactive,
        within=timedelta(seconds=_SECONDS_OF_SILENCE),
    )
    crash = actions.ChangeFlowRunState(
        name=None, force=False, state=StateType.CRASHED, message="Its worker went silent."
    )
    return {"trigger": trigger, "actions": [crash]}


def _set_notifications(client: SyncPrefectClient, webhook: str | None, nightly_id: str) -> None:
    if webhook is None and client.read_automations_by_name(_FAILURES):
        # The automations are still replaced, since they name the deployment, which may be new.
        existing: Any = Webhook.load(_WEBHOOK)
        webhook = existing.url.get_secret_value()
    if not webhook:
        for name in (_NEWS, _FAILURES):
            _replace_automation(client, name, None)
        return
    block = Webhook(
        url=SecretStr(webhook), headers=SecretDict({"Content-Type": "application/json"})
    )
    saved: Any = block.save(_WEBHOOK, overwrite=True)
    failed = EventTrigger(
        expect={"prefect.flow-run.Failed", "prefect.flow-run.Crashed"},
        match_related={"prefect.resource.id": f"prefect.deployment.{nightly_id}"},
    )
    for name, trigger, text in (
        (_NEWS, EventTrigger(expect={PROMOTED, IDLE}), "event.payload.message"),
        (_FAILURES, failed, "'Retraining failed. ' ~ event.resource['prefect.state-message']"),
    ):
        body = '{"event": {{ event.event | tojson }}, "text": {{ (TEXT) | tojson }}}'
        call = actions.CallWebhook(block_document_id=saved, payload=body.replace("TEXT", text))
        _replace_automation(client, name, {"trigger": trigger, "actions": [call]})


def _replace_automation(
    client: SyncPrefectClient, name: str, definition: dict[str, Any] | None
) -> None:
    """Replaces the automation of that name, or deletes it if there is no `definition`."""
    existing = client.read_automations_by_name(name)
    if definition:
        client.create_automation(AutomationCore(name=name, **definition))
    for automation in existing:
        client.delete_automation(automation.id)
