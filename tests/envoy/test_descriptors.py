"""Envoy sends its other features in the form that the ledger expects."""

ACCOUNT = "{request_headers: {header_name: x-account, descriptor_key: scope}}"
TOKENS = "{generic_key: {descriptor_key: semel.cost, descriptor_value: tokens}}"


def test_a_descriptor_has_a_weight_of_its_own(site):
    envoy = site.envoy(f"[{{actions: [{ACCOUNT}], hits_addend: {{format: '%REQ(x-weight)%'}}}}]")
    statuses = [envoy.post(account="ada", weight=weight).status_code for weight in "740300"]
    # A weight of 0 is charged nothing, and is refused only when nothing is left.
    assert statuses == [200, 429, 200, 200, 429, 429]


def test_negative_hits_give_an_estimate_back(site):
    envoy = site.envoy(f"""
        - actions: [{ACCOUNT}, {TOKENS}]
          hits_addend: {{number: 5000}}
        - actions: [{ACCOUNT}, {TOKENS}]
          hits_addend: {{format: '%RESP(x-tokens-used)%', is_negative_hits: true}}
          apply_on_stream_done: true
    """)
    assert envoy.post(account="ada", use="3000").headers["x-ratelimit-remaining"] == "995000"
    site.await_calls(2)
    assert envoy.post(account="ada").headers["x-ratelimit-remaining"] == "993000"


def test_a_descriptor_can_override_the_maximum(site):
    override = "{rate_limit: {requests_per_unit: 2, unit: HOUR}}"
    envoy = site.envoy(f"[{{actions: [{ACCOUNT}], limit: {override}}}]")
    assert envoy.statuses(3, account="ada") == [200, 200, 429]
