"""A server's metrics, as Prometheus's own parser reads them."""

from prometheus_client.openmetrics.parser import text_string_to_metric_families

from support.server import Server
from support.waiting import wait_for


def metrics(server: Server) -> dict[str, float]:
    response = server.http.get("/metrics")
    assert response.headers["content-type"].startswith("application/openmetrics-text")
    families = text_string_to_metric_families(response.text)
    return {sample.name: sample.value for family in families for sample in family.samples}


def wait_for_metrics(server: Server, **expected: float) -> None:
    """Returns once the metrics, named without `tidings_`, have these values."""

    def look() -> dict[str, float]:
        current = metrics(server)
        return {name: current[f"tidings_{name}"] for name in expected}

    wait_for(look, lambda found: found == expected)
