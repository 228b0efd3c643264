"""examples/envoy does what the guide says."""

import signal
import time
from concurrent.futures import ThreadPoolExecutor

from processes import eventually


def test_a_refusal_has_the_policys_body_and_headers(site, api):
    envoy = site.envoy()
    first = envoy.post(account="ada")
    assert first.status_code == 200
    assert first.headers["x-ratelimit-limit"].startswith('10, 10;w=3600;name="requests"')
    assert first.headers["x-ratelimit-remaining"] == "9"
    assert '"requests";r=9;t=3600' in first.headers["ratelimit"]

    assert envoy.statuses(9, account="ada") == [200] * 9
    refusal = envoy.post(account="ada")
    assert refusal.status_code == 429 and len(api.paths) == 10
    assert refusal.headers.get_list("content-type") == ["application/json"]
    assert refusal.json()["error"]["code"] == "rate_limited"
    assert 3000 < int(refusal.headers["retry-after"]) <= 3600
    assert refusal.headers["x-ratelimit-reset"] == refusal.headers["retry-after"]

    assert envoy.post(account="bob").status_code == 200
    assert envoy.post(account="ada", plan="typo").status_code == 429
    assert envoy.post(account="ada", plan="pro").headers["x-ratelimit-remaining"] == "89"


def test_two_envoys_together_admit_exactly_the_maximum(site, api):
    envoys = [site.envoy(), site.envoy()]
    with ThreadPoolExecutor(16) as pool:
        answers = pool.map(lambda n: envoys[n % 2].post(account="ada", plan="pro"), range(130))
        statuses = [answer.status_code for answer in answers]
    assert (statuses.count(200), statuses.count(429), len(api.paths)) == (100, 30, 100)


def test_a_request_that_one_descriptor_refuses_is_charged_to_none(site):
    envoy = site.envoy()
    assert envoy.statuses(5, "/shops/1/orders?draft=no", account="ada") == [200] * 3 + [429] * 2
    assert envoy.post("/shops/1/orders", account="bob").status_code == 429
    assert envoy.post("/shops/2/orders", account="bob").status_code == 200
    assert envoy.post(account="ada").headers["x-ratelimit-remaining"] == "6"


def test_tokens_that_were_spent_count_even_past_the_maximum(site):
    envoy = site.envoy()
    assert envoy.post(account="ada", use="900000").status_code == 200
    site.await_calls(2)
    second = envoy.post(account="ada", use="200000")
    assert second.status_code == 200 and '"tokens";r=100000;' in second.headers["ratelimit"]
    site.await_calls(4)

    refusal = envoy.post(account="ada")
    assert refusal.status_code == 429
    assert '"requests";r=8;' in refusal.headers["ratelimit"]
    assert '"tokens";r=0;' in refusal.headers["ratelimit"]


def test_a_caller_without_an_account_is_limited_by_address(site):
    envoy = site.envoy()
    for remaining, forged in [("999", "192.0.2.1"), ("998", "192.0.2.2")]:
        answer = envoy.post(**{"forwarded-for": forged})
        assert answer.headers["x-ratelimit-remaining"] == remaining


def test_long_and_empty_values_are_counted_like_any_other(site):
    envoy = site.envoy()
    for account in ["a" * 20_000, ""]:
        assert envoy.statuses(11, "/" + "p" * 20_000, account=account) == [200] * 10 + [429]


def test_a_slow_ledger_is_waited_for(site):
    envoy = site.envoy()
    with ThreadPoolExecutor(1) as pool:
        site.ledger.process.send_signal(signal.SIGSTOP)
        answer = pool.submit(envoy.post, account="ada")
        time.sleep(0.3)
        site.ledger.process.send_signal(signal.SIGCONT)
        assert answer.result().headers["x-ratelimit-remaining"] == "9"


def test_nothing_goes_through_without_an_answer(site, api):
    assert site.envoy(token="semel_wrong").post(account="ada").status_code == 503

    envoy = site.envoy()
    assert envoy.post(account=b"not UTF-8: \xff").status_code == 503
    eventually(lambda: envoy.statistic("cluster.semel.health_check.success") > 0)
    site.ledger.kill()
    assert envoy.post(account="ada").status_code == 503
    assert api.paths == []

    site.ledger.start()
    eventually(lambda: envoy.post(account="ada").status_code == 200)
