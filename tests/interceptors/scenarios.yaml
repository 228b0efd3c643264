# What every gRPC interceptor does. README.md explains the format.
#
# Unless a step says otherwise, it calls Pay with an empty request, one key and one account, and the
# handler replies. `runs` has the attempt's number for each run of the handler.

# ---- Keys and scopes ------------------------------------------------------------------------

- name: A retry is a replay, and another request with its key is a conflict
  steps:
    - {request: {amount: 5}, gets: OK, trailers: {x-handler: ran, idempotent-replayed: null}}
    - {request: {amount: 5}, gets: replay, trailers: {x-handler: null}}
    - {request: {amount: 6}, gets: INVALID_ARGUMENT IDEMPOTENCY_CONFLICT, retry: false}
  runs: [1]

- name: The order of a map does not make a conflict
  steps:
    - {request: {labels: {a: "1", b: "2", c: "3", d: "4"}}, gets: OK}
    - {request: {labels: {d: "4", c: "3", b: "2", a: "1"}}, gets: replay}
    - {request: {labels: {a: "2", b: "1", c: "3", d: "4"}}, gets: INVALID_ARGUMENT IDEMPOTENCY_CONFLICT}
  runs: [1]

- name: A duplicate is refused while the first call runs
  steps:
    - {handler: {waits: true}, caller: goes on, gets: OK}
    - {gets: ABORTED IDEMPOTENCY_IN_PROGRESS, retry: true, trailers: {retry-after: ""}}
    - {after: the handler ends, gets: replay}
  runs: [1]

- name: A key is required, except on an exempt method
  steps:
    - {metadata: &no-key {idempotency-key: null}, gets: INVALID_ARGUMENT IDEMPOTENCY_KEY_REQUIRED}
    - {call: Look, metadata: *no-key, gets: OK}
    - {call: Look, gets: OK}
    - {call: Look, handler: {code: NOT_FOUND, detail: gone}, gets: NOT_FOUND}
  runs: [0, 0, 0]

- name: The key is the request's id where the metadata has none
  steps:
    - {metadata: *no-key, request: &with-id {request_id: a}, gets: OK}
    - {metadata: {idempotency-key: ""}, request: *with-id, gets: replay}
    - {metadata: {idempotency-key: a}, request: *with-id, gets: replay}
    - {metadata: {idempotency-key: b}, request: *with-id, gets: OK}
  runs: [1, 1]

- name: A key can be a nested field, but not one that is unset, 0 or of another type
  options: {key: "field:missing,field:names,field:urgent,field:note.length,field:child.amount"}
  steps:
    - {request: {names: [a], urgent: true, note: a}, gets: INVALID_ARGUMENT IDEMPOTENCY_KEY_REQUIRED}
    - {request: {child: {}}, gets: INVALID_ARGUMENT IDEMPOTENCY_KEY_REQUIRED}
    - {request: {child: {amount: -7}}, gets: OK}
    - {request: {child: {amount: -7}}, gets: replay}
    - {request: {child: {amount: 7}}, gets: OK}
  runs: [1, 1]

- name: A key that is too long is refused, and not hashed
  steps:
    - {metadata: {idempotency-key: {repeat: k, times: 600}}, gets: INVALID_ARGUMENT IDEMPOTENCY_KEY_INVALID}
  runs: []

- name: Metadata with different values is refused
  steps:
    - {metadata: {idempotency-key: [a, b]}, gets: INVALID_ARGUMENT AMBIGUOUS_REQUEST}
    - {metadata: {x-account: [a, b]}, gets: INVALID_ARGUMENT AMBIGUOUS_REQUEST}
    - {metadata: {idempotency-key: [a, a]}, gets: OK}
  runs: [1]

- name: A call without a scope is refused
  each: [null, ""]
  steps:
    - {metadata: {x-account: $it}, gets: UNAUTHENTICATED UNAUTHENTICATED, retry: false}
  runs: []

- name: Scopes of any length are kept apart
  steps:
    - {metadata: {x-account: {repeat: $id, times: 30}}, gets: OK, record: {state: STATE_COMMITTED}}
    - {metadata: {x-account: {repeat: $id, times: 31}}, gets: OK}
    - {metadata: {x-account: {repeat: $id, times: 31}}, gets: replay}
  runs: [1, 1]

- name: The first source that has a scope wins
  options: {scope: "metadata:X-Account,field:iban,const:guest"}
  steps:
    - {request: {iban: $id}, gets: OK}
    - {request: {iban: $id}, metadata: {x-account: null}, gets: replay}
    - {metadata: {x-account: null, idempotency-key: $id}, gets: OK}
    - {metadata: {x-account: guest, idempotency-key: $id}, gets: replay}
  runs: [1, 1]

- name: Streams, and the methods that are left out, pass unchecked
  options: {only: [/interceptors.Payments/Look, /interceptors.Payments/Watch]}
  steps:
    - {metadata: &nobody {x-account: null}, gets: OK}
    - {call: Watch, metadata: *nobody, gets: OK}
    - {call: Look, metadata: *nobody, gets: UNAUTHENTICATED UNAUTHENTICATED}
  runs: [0, 0]

# ---- Limits and costs -----------------------------------------------------------------------

- name: A refusal has the policy's code
  options: {namespace: worded}
  steps:
    - {gets: OK}
    - {request: {amount: 1}, gets: INVALID_ARGUMENT KEY_REUSED}
  runs: [1]

- name: A limit counts work with and without a key, and no replay
  options: {namespace: limited}
  steps:
    - {gets: OK, trailers: {ratelimit: r=1, ratelimit-policy: '"calls";q=2;w=3600'}}
    - {gets: replay, trailers: {ratelimit: r=1}}
    - {metadata: *no-key, handler: {code: NOT_FOUND}, gets: NOT_FOUND, trailers: {ratelimit: r=0}}
    - {metadata: *no-key, gets: RESOURCE_EXHAUSTED RATE_LIMITED, rule: calls, retry: true, trailers: {ratelimit: r=0}}
  runs: [1, 0]

- name: A ceiling reads a number and an enum, and their defaults
  options: {namespace: bank, attributes: {amount: "field:a_uint64", plan: "field:plan"}}
  steps:
    - {request: {plan: PLAN_PRO, a_uint64: "18446744073709551615"}, gets: INVALID_ARGUMENT CEILING_EXCEEDED, rule: pro}
    - {request: {plan: PLAN_PRO}, gets: OK}
    - {request: {a_uint64: 101}, metadata: {idempotency-key: b}, gets: OK}
  runs: [1, 1]

- name: What the ledger cannot take is the caller's mistake
  options: {namespace: bank}
  steps:
    - {gets: INVALID_ARGUMENT BAD_REQUEST}
  runs: []

- name: The true cost replaces the estimate, however the handler ends
  options: &metered {namespace: metered, costs: {tokens: "metadata:x-tokens,field:limit"}}
  steps:
    - {request: {limit: 90}, handler: {costs: {tokens: 10}}, gets: OK}
    - {request: {limit: 90}, metadata: *no-key, handler: {costs: {tokens: 10}}, gets: OK}
    - {request: {limit: 80}, metadata: {idempotency-key: b}, handler: {costs: {tokens: 10}, code: INTERNAL}, gets: INTERNAL}
    - {request: {limit: 71}, metadata: *no-key, gets: RESOURCE_EXHAUSTED RATE_LIMITED, rule: tokens}
    - {request: {limit: 70}, metadata: *no-key, gets: OK}
    - {metadata: *no-key, gets: RESOURCE_EXHAUSTED RATE_LIMITED}
  runs: [1, 0, 1, 0]

- name: An estimate that is no count is refused
  options: *metered
  each: ["-1", "+1", "1.5", "18446744073709551616"]
  steps:
    - {metadata: {x-tokens: $it}, gets: INVALID_ARGUMENT BAD_REQUEST}
  runs: []

- name: Work without a key has a place until it ends
  options: {namespace: one-place}
  steps:
    - {metadata: *no-key, handler: {waits: true}, caller: goes on, gets: OK}
    - {metadata: *no-key, gets: RESOURCE_EXHAUSTED RATE_LIMITED, rule: running}
    - {after: the handler ends, metadata: *no-key, handler: {code: INTERNAL}, gets: INTERNAL}
    - {metadata: *no-key, gets: OK}
  runs: [0, 0, 0]

# ---- How an attempt ends --------------------------------------------------------------------

- name: A final status is replayed with its details
  each: [INVALID_ARGUMENT, NOT_FOUND, ALREADY_EXISTS, FAILED_PRECONDITION, ABORTED, OUT_OF_RANGE]
  steps:
    - {handler: {code: $it, text: "Zoë has 100% of nothing", detail: why}, gets: $it, trailers: {x-handler: ran}}
    - {gets: replay, trailers: {x-handler: null}}
  runs: [1]

- name: A final status without details is replayed without any
  steps:
    - {handler: {code: NOT_FOUND}, gets: NOT_FOUND}
    - {gets: replay}
  runs: [1]

- name: A status that says that nothing happened frees the key
  each: [UNAUTHENTICATED, PERMISSION_DENIED, RESOURCE_EXHAUSTED, UNIMPLEMENTED]
  steps:
    - {handler: {code: $it, detail: why}, gets: $it}
    - {request: {amount: 1}, gets: OK}
  runs: [1, 1]

- name: A handler can say that it had no effect
  steps:
    - {handler: {fails: no effect}, gets: UNAVAILABLE}
    - {request: {amount: 1}, gets: OK}
  runs: [1, 1]

- name: A server's error abandons the attempt, since the work may have happened
  each: [CANCELLED, UNKNOWN, DEADLINE_EXCEEDED, INTERNAL, UNAVAILABLE, DATA_LOSS]
  steps:
    - {handler: {code: $it}, gets: $it, record: {state: STATE_ABANDONED, release_reason: status $it}}
    - {gets: FAILED_PRECONDITION IDEMPOTENCY_UNRESOLVED, retry: false}
  runs: [1]

- name: A handler that throws abandons the attempt, and a retry may resume it
  options: {namespace: resuming}
  steps:
    - {handler: {fails: throws}, gets: failure, record: {state: STATE_ABANDONED}}
    - {gets: OK}
    - {gets: replay}
  runs: [1, 2]

- name: The lists of codes can be replaced, and a code in both frees the key
  options: {free_codes: [14], abandon_codes: [10, 14]}
  steps:
    - {handler: {code: UNAVAILABLE}, gets: UNAVAILABLE}
    - {handler: {code: INTERNAL}, gets: INTERNAL}
    - {gets: replay}
    - {metadata: {idempotency-key: b}, handler: {code: ABORTED}, gets: ABORTED}
    - {metadata: {idempotency-key: b}, gets: FAILED_PRECONDITION IDEMPOTENCY_UNRESOLVED}
  runs: [1, 1, 1]

- name: The work is committed after the caller has left
  each: [cancels, gives up]
  options: {namespace: waiting}
  steps:
    - {handler: {waits: true}, caller: $it}
    - {after: the handler ends, gets: replay}
  runs: [1]

- name: A caller that leaves before its handler starts leaves the key free
  options: {namespace: waiting}
  steps:
    - {handler: {waits: true, code: PERMISSION_DENIED}, caller: goes on, gets: PERMISSION_DENIED}
    - {caller: gives up unserved}
    - {after: the handler ends, gets: OK}
  runs: [1, 1]

# ---- The stored form ------------------------------------------------------------------------

- name: A reply that is too large to keep passes whole, and completes its key
  steps:
    - {handler: {text: {repeat: x, times: 1500000}}, gets: OK}
    - {gets: ALREADY_EXISTS IDEMPOTENCY_RESPONSE_NOT_KEPT}
  runs: [1]

- name: An empty body from an operator is an empty reply or status
  each: [0, 5]
  steps:
    - {committed: {status: $it}}
    - {gets: replay}
  runs: []

- name: A response in another form is not replayed
  each: [{status: 201, body: "{}"}, {status: 0, body: "\n\x05ab"}, {status: 5, body: "\x12\x05ab"}]
  steps:
    - {committed: $it}
    - {gets: ALREADY_EXISTS IDEMPOTENCY_RESPONSE_NOT_KEPT}
  runs: []

# ---- A ledger that fails --------------------------------------------------------------------

- name: While the ledger is down, only the listed methods without a key pass
  options: {ledger: $down, pass_when_down: [/interceptors.Payments/Look]}
  steps:
    - {metadata: *no-key, gets: UNAVAILABLE LEDGER_UNAVAILABLE, retry: true}
    - {call: Look, gets: UNAVAILABLE LEDGER_UNAVAILABLE}
    - {call: Look, metadata: *no-key, gets: OK}
  runs: [0]

- name: A mistake in the deployment is not the caller's, and lets nothing pass
  options: {namespace: misspelled, pass_when_down: [/interceptors.Payments/Look]}
  steps:
    - {call: Look, metadata: *no-key, gets: UNAVAILABLE LEDGER_UNAVAILABLE}
  runs: []
