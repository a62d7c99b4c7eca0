"""The OpenAPI page, and requests generated from it."""

import schemathesis
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from schemathesis import GenerationMode
from schemathesis.specs.openapi.checks import response_schema_conformance, status_code_conformance

from smartcal_kb import Store
from tests.support.browser import chromium
from tests.support.service import TOKEN, overconfident

SCORES, Y = overconfident(50, 2)


def test_the_page_works_in_a_browser_with_nothing_from_elsewhere(sqlite_server):
    elsewhere = []

    def only_our_server(route):
        if route.request.url.startswith(sqlite_server.url):
            route.continue_()
        else:
            elsewhere.append(route.request.url)
            route.abort()

    with chromium() as browser:
        page = browser.new_page()
        page.set_default_timeout(240_000)
        page.route("**/*", only_our_server)
        page.goto(sqlite_server.url)
        page.get_by_text("/v1/recommend").click()
        page.get_by_text("Request body").wait_for()
        paths = sqlite_server.http.get("/openapi.json").json()["paths"]
        assert page.locator(".opblock").count() == sum(map(len, paths.values()))
        assert page.locator(".errors-wrapper").count() == 0
    assert elsewhere == []


def test_generated_requests_get_no_server_error(server):
    schema = schemathesis.openapi.from_dict(server.http.get("/openapi.json").json())
    job = server.client.wait(server.client.submit(SCORES, Y, budget=1))
    statuses = set()

    for operation in (found.ok() for found in schema.get_all_operations()):

        @settings(
            max_examples=25,
            derandomize=True,
            database=None,
            deadline=None,
            phases=[Phase.generate],
            suppress_health_check=list(HealthCheck),
        )
        @given(
            st.one_of(*(operation.as_strategy(generation_mode=mode) for mode in GenerationMode)),
            st.booleans(),
        )
        def check(case, anchored):
            # Random ids and scores are refused at once; real ones let the other fields get further.
            if anchored and "job" in (case.path_parameters or {}):
                case.path_parameters["job"] = job.id
            elif anchored and isinstance(case.body, dict):
                case.body |= {"scores": SCORES.tolist(), "y": Y.tolist()}
            answer = case.call(server.url, headers={"Authorization": f"Bearer {TOKEN}"}, timeout=240)
            assert answer.status_code < 500, (case, answer.text)
            case.validate_response(answer, checks=[status_code_conformance, response_schema_conformance])
            statuses.add(answer.status_code)
            if answer.status_code == 202:
                server.client.cancel(answer.json()["id"])

        check()

    assert {200, 202, 404, 422} <= statuses
    with Store(server.kb) as store:
        assert store.jobs.counts("queued", "running") == {"queued": 0, "running": 0}
