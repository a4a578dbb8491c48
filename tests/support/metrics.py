"""A server's metrics, as Prometheus's own parser reads them."""

import time

from prometheus_client.openmetrics.parser import text_string_to_metric_families

from support.clients import PATIENCE_S


def metrics(server):
    response = server.http.get("/metrics")
    assert response.headers["content-type"].startswith("application/openmetrics-text")
    families = text_string_to_metric_families(response.text)
    return {sample.name: sample.value for family in families for sample in family.samples}


def wait_for_metrics(server, **expected):
    """Returns once the metrics, named without `tidings_`, have these values."""
    deadline = time.monotonic() + PATIENCE_S
    while True:
        current = metrics(server)
        found = {name: current[f"tidings_{name}"] for name in expected}
        if found == expected:
            return
        assert time.monotonic() < deadline, f"{found} never became {expected}"
