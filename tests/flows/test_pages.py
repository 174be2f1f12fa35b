import httpx
import pytest
from prefect.settings import PREFECT_UI_URL, temporary_settings

from flows import pages


@pytest.mark.parametrize(
    ("answer", "base"),
    [({"json": {"v2_base_url": "/v2"}}, "/v2"), ({"json": {}}, ""), ({"text": "Bad gateway"}, "")],
)
def test_links_lead_to_the_ui_that_the_server_names(monkeypatch, answer, base):
    monkeypatch.setattr(httpx, "get", lambda *_, **__: httpx.Response(200, **answer))
    with temporary_settings({PREFECT_UI_URL: "http://prefect.invalid"}):
        page = pages.deployment_page("7")
    assert page.startswith(f"http://prefect.invalid{base}/deployments/deployment/7?")
