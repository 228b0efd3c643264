# What every HTTP edge does: the gateway and each middleware. README.md explains the format.
#
# Unless a step says otherwise, it sends `POST /payouts` with the body `{}`, one key and one
# X-Api-Key, and the API answers 201. `runs` is how often the API's handler ran in the scenario.

# ---- Keys -----------------------------------------------------------------------------------

- name: A retry is a replay, and another request with its key is a conflict
  steps:
    - {body: '{"to":"Ada","amount":9007199254740992}', gets: 201, api_sees: {attempt: 1}}
    - {body: '{"amount":9007199254740992, "to":"Ada"}', gets: replay}
    - {body: '{"to":"Ada","amount":9007199254740993}', gets: 409 idempotency_conflict}
  runs: 1

- name: A duplicate is refused while the first request runs
  steps:
    - {api: {waits: true}, client: goes on, gets: 201}
    - {gets: 409 idempotency_in_progress}
    - {after: the API answers, gets: replay}
  runs: 1

- name: A key is required, except on an exempt route
  steps:
    - {key: null, gets: 400 idempotency_key_required}
    - {key: "", gets: 400 idempotency_key_required}
    - {send: GET /payouts, key: null, gets: 201}
    - {send: GET /payouts, gets: 201}
    - {send: GET /payouts, gets: 201}
  runs: 3

- name: A bare key and a quoted key are the same key
  steps:
    - {key: 'a"b\c,d', gets: 201}
    - {key: '"a\"b\\c,d"', gets: replay}
    - {key: ['a"b\c,d', '"a\"b\\c,d"'], gets: replay}
  runs: 1

- name: A key that could be read in two ways is refused
  each: [[a, b], '"a", "b"', '"a', '"a\n"', '"a";p=1', "\xff"]
  steps:
    - {key: $it, gets: 400 idempotency_key_invalid}
  runs: 0

- name: A quoted key is printable ASCII, and a bare key may be UTF-8
  steps:
    - {key: "\"cl\xc3\xa9\"", gets: 400 idempotency_key_invalid}
    - {key: "cl\xc3\xa9", gets: 201}
    - {key: "cl\xc3\xa9", gets: replay}
  runs: 1

- name: The key's header can be renamed
  options: {key-header: Webhook-Id}
  steps:
    - {gets: 400 idempotency_key_required}
    - {key: a, headers: {Webhook-Id: msg_1}, gets: 201}
    - {key: b, headers: {Webhook-Id: msg_1}, gets: replay}
  runs: 1

- name: A key can be in the body
  options: &many-keys {key: "header:Idempotency-Key,json:/id,query:request_id"}
  steps:
    - {key: null, body: '{"id":"evt_1"}', gets: 201}
    - {key: null, body: '{ "id": "evt_\u0031" }', gets: replay}
    - {key: null, body: '{"id":"evt_1","amount":2}', gets: 409 idempotency_conflict}
    - {key: null, body: '{"id":9007199254740992}', gets: 201}
    - {key: null, body: '{"id":9007199254740993}', gets: 201}
    - {key: null, body: '{"id":{"n":1}}', gets: 400 idempotency_key_required}
    - {key: null, body: '{"id":"a","id":"b"}', gets: 400 ambiguous_request}
  runs: 3

- name: A key can be in the query
  options: *many-keys
  steps:
    - {key: null, send: "POST /payouts?request_id=a+b", gets: 201}
    - {key: null, send: "POST /payouts?request%5Fid=a%20b", gets: replay}
    - {key: null, send: "POST /payouts?request_id=a&request_id=b", gets: 400 ambiguous_request}
    - {key: null, send: "POST /payouts?request_id=%ff", gets: 400 idempotency_key_invalid}
    - {key: null, send: "POST /payouts?request_id=", gets: 400 idempotency_key_required}
  runs: 1

- name: The first source that has a key wins
  options: *many-keys
  steps:
    - {key: a, body: '{"id":"b"}', gets: 201}
    - {key: "", body: '{"id":"b"}', gets: 201}
    - {key: b, body: '{"id":"b"}', gets: replay}
  runs: 2

- name: A key from the body that is too long is refused, and not hashed
  options: *many-keys
  steps:
    - {key: null, body: ['{"id":"', {repeat: k, times: 600}, '"}'], gets: 400 idempotency_key_invalid}
  runs: 0

# ---- Scope and attributes -------------------------------------------------------------------

- name: A request without a scope gets a challenge
  each: [null, ""]
  steps:
    - headers: {X-Api-Key: $it}
      gets: 401 unauthenticated
      with: {WWW-Authenticate: Bearer realm="api", Content-Type: application/json}
  runs: 0

- name: Scopes of any length or encoding are kept apart
  steps:
    - {headers: {X-Api-Key: "$id\xfe"}, gets: 201}
    - {headers: {X-Api-Key: "$id\xff"}, gets: 201}
    - {headers: {X-Api-Key: {repeat: $id, times: 30}}, gets: 201}
    - {headers: {X-Api-Key: {repeat: $id, times: 31}}, gets: 201}
    - {headers: {X-Api-Key: {repeat: $id, times: 31}}, gets: replay}
  runs: 4

- name: The first source that has a scope wins
  options: &many-scopes {scope: "header:X-Api-Key,cookie:session,query:shop,json:/shop"}
  steps:
    - {headers: {Cookie: session=other}, gets: 201}
    - {headers: {X-Api-Key: "", Cookie: 'my_session=x; session="$id"'}, gets: replay}
    - {headers: {X-Api-Key: null}, send: "POST /payouts?shop=$id", gets: 409 idempotency_conflict}
    - {headers: {X-Api-Key: null}, body: '{"shop":"$id"}', gets: 409 idempotency_conflict}
  runs: 1

- name: A source with two values is refused
  options: *many-scopes
  steps:
    - {headers: {X-Api-Key: [a, b]}, gets: 400 ambiguous_request}
    - {headers: {X-Api-Key: null, Cookie: [session=a, "b=1; session =b"]}, gets: 400 ambiguous_request}
    - {headers: {Content-Type: [application/json, text/plain]}, gets: 400 ambiguous_request}
    - {headers: {X-Api-Key: [$id, $id]}, gets: 201}
  runs: 1

- name: Only a trusted proxy is believed about the address
  options: {scope: address}
  steps:
    - {key: $id, headers: {X-Forwarded-For: 192.0.2.1}, gets: 201}
    - {key: $id, headers: {X-Forwarded-For: 192.0.2.2}, gets: replay}
  runs: 1

- name: The address is the nearest hop that is not a trusted proxy
  options: {scope: address, trusted-proxies: "127.0.0.1,10.0.0.0/8"}
  steps:
    - {committed: {body: by IPv4}, scope: 192.0.2.1, key: $id}
    - {key: $id, headers: {X-Forwarded-For: ["198.51.100.9", "192.0.2.1:443, 10.2.2.2"]}, gets: replay}
    - {key: $id, headers: {X-Forwarded-For: "::ffff:192.0.2.1"}, gets: replay}
    - {committed: {body: by IPv6}, scope: "2001:db8::/64", key: $id}
    - {key: $id, headers: {X-Forwarded-For: "[2001:DB8:0:0:1::2]:443"}, gets: replay}
    - {key: $id, headers: {X-Forwarded-For: "192.0.2.1, unknown"}, gets: 201}
  runs: 1

- name: A ceiling reads an amount exactly as it is written
  namespace: bank
  options: &amounts {attribute: {amount: "json:/amount,length:/items"}}
  steps:
    - {send: POST /transfers, body: '{"amount":100.00000000000000000001}', gets: 400 ceiling_exceeded}
    - {send: POST /transfers, body: "\xef\xbb\xbf {\"\\u0061mount\":\"101\"}", gets: 400 ceiling_exceeded}
    - {send: POST /transfers, body: '{"amount":[1]}', gets: 400 ceiling_exceeded}
    - {send: POST /transfers, body: '{"amount":1', gets: 400 ceiling_exceeded}
    - {send: POST /transfers, body: ['{"items":[', {repeat: "1,", times: 100}, "1]}"], gets: 400 ceiling_exceeded}
    - {send: POST /transfers, body: '{"amount":1,"amount":999}', gets: 400 ambiguous_request}
    - {send: POST /transfers, body: '{"amount":1,"AMOUNT":999}', gets: 400 ambiguous_request}
    - {send: POST /transfers, body: '{"a":{"amount":999},"b":"\"}","amount":100}', gets: 201}
    - {send: POST /transfers, key: b, body: '{"items":[[1,2],{"a":"]"}]}', gets: 201}
  runs: 2

- name: JSON that its Content-Type reads otherwise does not pass a ceiling
  namespace: bank
  options: *amounts
  each: [application/x-www-form-urlencoded, application/json; charset=UTF-7]
  steps:
    - send: POST /transfers
      headers: {Content-Type: $it}
      body: '{"amount":1,"+AGE-mount":999,"a":"&amount=999&"}'
      gets: 400 ambiguous_request
  runs: 0

- name: A limit counts work with and without a key, and no replay
  namespace: limited
  steps:
    - {gets: 201, with: {RateLimit: {has: r=1}, RateLimit-Policy: '"calls";q=2;w=3600'}}
    - {gets: replay, with: {RateLimit: {has: r=1}, RateLimit-Policy: '"calls";q=2;w=3600'}}
    - {send: GET /payouts, key: null, gets: 201, with: {RateLimit: {has: r=0}}}
    - {key: b, gets: 429 rate_limited, with: {Retry-After: {has: ""}}}
  runs: 2

# ---- How an attempt ends --------------------------------------------------------------------

- name: A final answer is committed
  each: [200, 204, 302, 304, 400, 402, 404, 409]
  steps:
    - {api: {status: $it}, gets: $it}
    - {gets: replay}
  runs: 1

- name: A status that says that nothing happened frees the key
  each: [307, 308, 401, 403, 408, 425, 429]
  steps:
    - {api: {status: $it}, gets: $it}
    - {body: '{"another":"request"}', gets: 201}
  runs: 2

- name: A client can follow a redirect with the same key
  namespace: per-scope
  steps:
    - {api: {status: 308, headers: {Location: /v2/payouts}}, gets: 308}
    - {send: POST /v2/payouts, gets: 201}
  runs: 2

- name: A server's error abandons the attempt, since the work may have happened
  each: [500, 502, 503, 504]
  steps:
    - {api: {status: $it}, gets: $it}
    - {gets: 409 idempotency_unresolved}
  runs: 1

- name: A status in both lists frees the key
  options: {free-statuses: "307,308,401,403,408,425,429,503"}
  steps:
    - {api: {status: 503}, gets: 503}
    - {gets: 201}
  runs: 2

- name: The lists of statuses can be replaced
  options: {free-statuses: 4xx, abandon-statuses: "302,504"}
  steps:
    - {api: {status: 422}, gets: 422}
    - {api: {status: 500}, gets: 500}
    - {gets: replay}
    - {key: b, api: {status: 302}, gets: 302}
    - {key: b, gets: 409 idempotency_unresolved}
  runs: 3

- name: Semel-No-Effect frees the key on any status, and the client never sees it
  each: [200, 400, 500, 503]
  steps:
    - {api: {status: $it, headers: {Semel-No-Effect: "true"}}, gets: $it, with: {Semel-No-Effect: null}}
    - {gets: 201}
  runs: 2

- name: Semel-No-Effect counts only when all its lines say true
  steps:
    - {api: {status: 503, headers: {Semel-No-Effect: "True"}}, gets: 503}
    - {api: {status: 503, headers: {Semel-No-Effect: ["true", "false"]}}, gets: 503, with: {Semel-No-Effect: null}}
    - {gets: 409 idempotency_unresolved}
    - {key: b, api: {headers: {Semel-No-Effect: "false"}}, gets: 201, with: {Semel-No-Effect: null}}
    - {key: b, gets: replay, with: {Semel-No-Effect: null}}
  runs: 3

- name: Semel-No-Effect is removed from an exempt response
  steps:
    - {send: GET /payouts, key: null, api: {headers: {Semel-No-Effect: "true"}}, gets: 201, with: {Semel-No-Effect: null}}
  runs: 1

- name: A later attempt never frees the key, since an earlier one may have done the work
  namespace: resuming
  steps:
    - {api: {status: 500}, gets: 500}
    - {api: {status: 503, headers: {Semel-No-Effect: "true"}}, gets: 503, api_sees: {attempt: 2}}
    - {body: '{"another":"request"}', gets: 409 idempotency_conflict}
    - {gets: 201, api_sees: {attempt: 3}}
  runs: 3

- name: A handler that fails before or during its response abandons the attempt
  each: [before, midway]
  namespace: waiting
  steps:
    - {api: {fails: $it}, gets: failure}
    - {gets: 409 idempotency_unresolved}
  runs: 1

- name: A handler that fails after its whole response is committed
  steps:
    - {api: {fails: after}, gets: 201}
    - {gets: replay}
  runs: 1

- name: The work is committed after the client has hung up
  each: [1, 3]
  namespace: waiting
  steps:
    - {api: {waits: true, chunks: $it}, client: hangs up}
    - {after: the API answers, gets: replay}
  runs: 1

# ---- Costs ----------------------------------------------------------------------------------

- name: An estimate is charged, and stands unless the API states the true cost
  namespace: metered
  options: &estimates {cost: {tokens: "json:/max_tokens,header:X-Max-Tokens"}}
  steps:
    - {body: '{"max_tokens":100}', headers: {Semel-Cost: tokens=0}, gets: 201, used: {tokens: 100}}
    - {key: null, headers: {X-Max-Tokens: "020"}, api: {status: 500}, gets: 500, used: {tokens: 120}}
    - {key: null, gets: 201, used: {tokens: 120}}
    - {key: null, body: '{"max_tokens":999999999999999}', gets: 429 rate_limited}
  runs: 3

- name: Text after a JSON body cannot hide a value
  namespace: metered
  options: *estimates
  steps:
    - {body: '{"max_tokens":999} x', gets: 400 ambiguous_request}
    - {key: null, body: '{"a":"]}","max_tokens":999}{}', gets: 400 ambiguous_request}
    - {key: null, body: '{"max_tokens":999}}', gets: 400 ambiguous_request}
    - {key: null, body: '{"max_tokens":null} // x', gets: 400 ambiguous_request}
    - key: null
      headers: {Content-Type: application/x-www-form-urlencoded}
      body: '{}&max_tokens=999'
      gets: 400 ambiguous_request
    - {key: null, body: "{\"line\":1}\n{\"line\":2}\n", gets: 201}
    - {key: null, body: " {\"max_tokens\":5} \t\r\n", gets: 201, used: {tokens: 5}}
  runs: 2

- name: Deep nesting elsewhere in a JSON body cannot hide a value
  namespace: metered
  options: *estimates
  steps:
    - key: null
      body: ['{"max_tokens":5,"a":', {repeat: "[", times: 300}, {repeat: "]", times: 300}, "}"]
      gets: 201
      used: {tokens: 5}
  runs: 1

- name: An estimate that is no whole number is refused
  namespace: metered
  options: *estimates
  steps:
    - {body: '{"max_tokens":-1}', gets: 400 bad_request}
    - {body: '{"max_tokens":1.5}', gets: 400 bad_request}
    - {body: '{"max_tokens":"+1"}', gets: 400 bad_request}
    - {body: '{"max_tokens":"1\n"}', gets: 400 bad_request}
    - {key: null, body: '{"max_tokens":1000000000000000}', gets: 400 bad_request}
  runs: 0

- name: Semel-Cost replaces the estimate once, and the client never sees it
  namespace: metered
  options: *estimates
  steps:
    - body: &hundred '{"max_tokens":100}'
      api: {headers: {Semel-Cost: tokens=7}}
      gets: 201
      with: {Semel-Cost: null}
      used: {tokens: 7}
    - {body: *hundred, gets: replay, with: {Semel-Cost: null}, used: {tokens: 7}}
    - {key: b, body: *hundred, api: {status: 429, headers: {Semel-Cost: tokens=0}}, gets: 429, used: {tokens: 7}}
    - {key: c, body: *hundred, api: {status: 500, headers: {Semel-Cost: tokens=3}}, gets: 500, used: {tokens: 10}}
    - {key: null, api: {headers: {Semel-Cost: tokens=2000}}, gets: 201, with: {Semel-Cost: null}, used: {tokens: 2010}}
    - {key: null, gets: 429 rate_limited}
  runs: 4

- name: Semel-Cost is a list, in which the last well-formed item of a name counts
  namespace: metered
  steps:
    - api: {headers: {Semel-Cost: ["tokens=1 ,, images=2", "other=3,tokens=4", "tokens=-5, tokens=6.0, tokens = 7, Tokens=8, 9"]}}
      gets: 201
      with: {Semel-Cost: null}
      used: {tokens: 4, images: 2}
  runs: 1

- name: A streamed response states its cost last
  namespace: metered
  options: *estimates
  steps:
    - {body: *hundred, api: {chunks: 3, headers: {Semel-Cost: tokens=50}, costs: {tokens: 1}}, gets: 201, used: {tokens: 1}}
    - {key: null, body: *hundred, api: {chunks: 3, costs: {tokens: 2}}, gets: 201, used: {tokens: 3}}
    - key: b
      body: *hundred
      api: {body: {repeat: x, times: 3000000}, chunks: 50, costs: {tokens: 4}}
      gets: 201
      used: {tokens: 7}
    - {key: b, body: *hundred, gets: 410 idempotency_response_not_kept}
  runs: 3

- name: A client that hangs up during a stream is charged its true cost
  namespace: metered
  options: *estimates
  steps:
    - {key: null, body: *hundred, api: {chunks: 3, pauses: true, costs: {tokens: 300}}, client: hangs up}
    - {after: the API answers, used: {tokens: 300}}
  runs: 1

- name: Work without a key keeps its place for longer than one hold
  namespace: short-hold
  steps:
    - {key: null, api: {chunks: 3, pauses: true}, client: goes on, gets: 201}
    - {after: a hold has passed, gets: 429}
    - {after: the API answers, used: {running: 0}}
  runs: 1

- name: Work frees its place however it ends
  namespace: one-place
  steps:
    - {gets: 201, used: {running: 0}}
    - {key: null, gets: 201, used: {running: 0}}
    - {key: null, api: {fails: before}, gets: failure, used: {running: 0}}
    - {key: null, api: {waits: true}, client: hangs up, used: {running: 1}}
    - {after: the API answers, used: {running: 0}}
  runs: 4

# ---- Replays --------------------------------------------------------------------------------

- name: A replay has the same headers and bytes, but no cookie
  each: [1, 3]
  steps:
    - api: {body: "\xff\0paid", chunks: $it, headers: {Link: [a, b], Payee: "Zo\xeb", Set-Cookie: s=1}}
      gets: 201
      with: {Link: "a, b", Payee: "Zo\xeb", Set-Cookie: s=1}
    - {gets: replay, with: {Link: "a, b", Payee: "Zo\xeb", Set-Cookie: null, Content-Length: "6"}}
  runs: 1

- name: A response that is too large to keep passes whole, and completes its key
  each: [1, 50]
  steps:
    - {api: {body: {repeat: x, times: 3000000}, chunks: $it}, gets: 201}
    - {gets: 410 idempotency_response_not_kept}
  runs: 1

- name: A response from another kind of client cannot break the framing
  steps:
    - committed:
        body: paid
        headers: {Content-Length: "999", Transfer-Encoding: chunked, Split: "a\r\nb: c", a b: c, Price: 5 €, Semel-No-Effect: "true"}
    - {gets: replay, with: {Split: null, b: null, Price: "5 \xe2\x82\xac", Semel-No-Effect: null}}
  runs: 0

- name: Every edge describes a request alike, so they replay each other's responses
  each: [10, 4063232, 4063233]
  steps:
    - {committed: {body: paid}, send: "POST /caf%C3%A9/a:b%7B?to=%2f", body: &long {repeat: x, times: $it}}
    - {send: "POST /c%61f%c3%a9/a%3Ab%7b?to=%2f", body: *long, gets: replay}
  runs: 0

- name: A replay is decompressed for a retry that does not accept its coding
  each: [gzip, deflate, br, zstd]
  needs: $it
  steps:
    - headers: {Accept-Encoding: $it}
      api: {coding: $it, headers: {ETag: '"v1"', Content-Digest: "sha-256=:AA==:", Repr-Digest: "sha-256=:AA==:", Digest: sha-256=AA==, Content-MD5: AA==}}
      gets: 201
    - headers: {Accept-Encoding: identity}
      gets: replay
      with: {Content-Encoding: null, ETag: W/"v1", Vary: {has: Accept-Encoding}, Content-Digest: null, Repr-Digest: null, Digest: null, Content-MD5: null}
    - headers: {Accept-Encoding: $it}
      gets: replay
      with: {Content-Encoding: $it, ETag: '"v1"', Vary: {has: Accept-Encoding}, Content-MD5: AA==}
  runs: 1

- name: Accept-Encoding is read with its weights, and without it a replay is not compressed
  steps:
    - {headers: {Accept-Encoding: gzip}, api: {coding: gzip}, gets: 201}
    - {gets: replay, with: {Content-Encoding: null}}
    - {headers: {Accept-Encoding: "br, deflate"}, gets: replay, with: {Content-Encoding: null}}
    - {headers: {Accept-Encoding: "*, gzip; q=0.0"}, gets: replay, with: {Content-Encoding: null}}
    - {headers: {Accept-Encoding: [br, "GZIP;q=0.1"]}, gets: replay, with: {Content-Encoding: gzip}}
    - {headers: {Accept-Encoding: "*"}, gets: replay, with: {Content-Encoding: gzip}}
    - {headers: {Accept-Encoding: "deflate, identity;q=0"}, gets: replay, with: {Content-Encoding: deflate}}
  runs: 1

- name: A replay is decompressed up to 16 MiB, and past that it is sent as it was kept
  steps:
    - {api: {coding: gzip, body: {repeat: x, times: 16777216}}, gets: 201}
    - {gets: replay, with: {Content-Encoding: null}}
    - {key: b, api: {coding: gzip, body: {repeat: x, times: 16777217}}, gets: 201}
    - {key: b, gets: replay, with: {Content-Encoding: gzip}}
  runs: 2

- name: A replay that cannot be decompressed is sent as it was kept
  each: [gzip, br, compress]
  steps:
    - {api: {headers: {Content-Encoding: $it, ETag: '"v1"'}}, gets: 201}
    - {gets: replay, with: {Content-Encoding: $it, ETag: '"v1"'}}
  runs: 1

# ---- Paths and methods ----------------------------------------------------------------------

- name: A path that servers read in different ways is refused
  each: [//payouts, "/payouts;x=1", /a%2Fb, /a%5cb, '/a\b']
  steps:
    - {send: POST $it, gets: 400 ambiguous_request}
  runs: 0

- name: An API that takes such paths literally can allow them, but never a dot segment
  options: &literal {allow-ambiguous-paths: true}
  steps:
    - {send: POST /a%2Fb;c//d, gets: 201}
    - {send: POST /a%2fb;c//d, gets: replay}
    - {send: POST /a/../payouts, gets: 400 ambiguous_request}
    - {send: POST /a/%2e%2E/payouts, gets: 400 ambiguous_request}
    - {send: POST /a/..;x/payouts, gets: 400 ambiguous_request}
    - {send: POST /a%2F./payouts, gets: 400 ambiguous_request}
    - {send: POST /payouts%00, gets: 400 ambiguous_request}
  runs: 1

- name: A method override must name the request's own method
  each: [X-HTTP-Method-Override, X-HTTP-Method, X-Method-Override, X_HTTP_Method_Override]
  steps:
    - {send: GET /payouts, key: null, headers: {$it: POST}, gets: 400 ambiguous_request}
    - {headers: {$it: post}, gets: 201}
  runs: 1

- name: A method override in the query is refused too
  steps:
    - {send: "POST /payouts?a=1&_method=DELETE", gets: 400 ambiguous_request}
    - {send: "POST /payouts?_method=post", gets: 201}
  runs: 1

- name: An API that allows ambiguous paths may have a field named _method
  options: *literal
  steps:
    - {send: "POST /payouts?_method=card", gets: 201}
  runs: 1

- name: A used key does not run again on a respelled path
  each: [/payouts/, /Payouts, /PAYOUTS/]
  steps:
    - {gets: 201}
    - {send: POST $it, gets: 409 idempotency_conflict}
  runs: 1

- name: A respelled path meets the same ceiling
  each: [/transfers/, /Transfers, /tr%61nsfers]
  namespace: bank
  options: *amounts
  steps:
    - {send: POST $it, body: '{"amount":101}', gets: 400 ceiling_exceeded}
  runs: 0

- name: A respelled path meets the same limit, and HEAD meets the limits of GET
  namespace: bank
  steps:
    - {gets: 201}
    - {send: POST /Payouts/, key: b, gets: 429 rate_limited}
    - {send: GET /statements, key: null, gets: 201}
    - {send: HEAD /statements, key: null, gets: 429}
  runs: 2

- name: A respelled path is not exempt
  namespace: bank
  steps:
    - {send: POST /search, key: null, gets: 201}
    - {send: POST /Search, key: null, gets: 400 idempotency_key_required}
    - {send: POST /search/, key: null, gets: 400 idempotency_key_required}
  runs: 1

- name: With exact paths, each spelling is an endpoint of its own
  namespace: exact
  steps:
    - {gets: 201}
    - {send: POST /Payouts, gets: 201}
  runs: 2

# ---- Request bodies -------------------------------------------------------------------------

- name: A body reaches the API whole, however it is framed
  each: ["", {repeat: x, times: 300000}]
  steps:
    - {body: $it, headers: {Transfer-Encoding: chunked}, gets: 201}
    - {body: $it, gets: replay}
  runs: 1

- name: A body over the limit passes only where no record is kept
  namespace: optional
  options: {max-body-bytes: 1000}
  steps:
    - {body: {repeat: x, times: 1000}, gets: 201}
    - {key: b, body: {repeat: x, times: 1001}, gets: 413 body_too_large}
    - {key: b, body: {repeat: x, times: 1001}, headers: {Transfer-Encoding: chunked}, gets: 413 body_too_large}
    - {send: GET /payouts, body: {repeat: x, times: 500000}, gets: 201}
    - {key: null, body: {repeat: x, times: 500000}, gets: 201}
  runs: 3

- name: Where a source reads the body, JSON over the limit is refused even without a key
  namespace: optional
  options: {max-body-bytes: 1000, attribute: {amount: "json:/amount"}}
  steps:
    - {key: null, body: ["{", {repeat: " ", times: 1000}, "}"], gets: 413 body_too_large}
    - {key: null, body: {repeat: x, times: 500000}, gets: 201}
  runs: 1

- name: An upload that stalls times out, and leaves its key free
  options: {client-timeout: 2s}
  steps:
    - {client: stalls, gets: 408 request_timeout}
    - {gets: 201}
  runs: 1

- name: Uploads that stall do not keep others from being served
  options: {max-body-bytes: 1048576, max-buffered-bytes: 4194304}
  steps:
    - &stalled {key: stalled, body: {repeat: x, times: 1048576}, client: stalls}
    - *stalled
    - *stalled
    - *stalled
    - {body: {repeat: x, times: 20000}, gets: 201}
    - {body: {repeat: x, times: 20000}, gets: replay}
  runs: 1

# ---- Browsers -------------------------------------------------------------------------------

- name: A preflight passes without a credential, and no limit counts it
  namespace: limited
  steps:
    - &preflight
      send: OPTIONS /payouts
      key: null
      headers: {X-Api-Key: null, Origin: "https://shop.example", Access-Control-Request-Method: POST}
      api: {status: 204, headers: {Access-Control-Allow-Origin: "https://shop.example", Semel-No-Effect: "true"}}
      gets: 204
      with: {Access-Control-Allow-Origin: "https://shop.example", RateLimit: null, Semel-No-Effect: null}
    - {send: OPTIONS /payouts, key: null, headers: {X-Api-Key: null, Origin: "https://shop.example"}, gets: 401 unauthenticated}
    - {headers: {X-Api-Key: null, Origin: "https://shop.example", Access-Control-Request-Method: POST}, gets: 401 unauthenticated}
  runs: 1

- name: A request with a body is no preflight
  each: [null, chunked]
  steps:
    - send: OPTIONS /payouts
      body: "{}"
      headers: {X-Api-Key: null, Origin: "https://shop.example", Access-Control-Request-Method: POST, Transfer-Encoding: $it}
      gets: 401 unauthenticated
  runs: 0

- name: A page of a listed origin can read refusals
  options: &cors {cors-origins: "https://shop.example,https://admin.example"}
  steps:
    - headers: {X-Api-Key: null, Origin: "https://shop.example"}
      gets: 401 unauthenticated
      with: &readable
        Access-Control-Allow-Origin: https://shop.example
        Access-Control-Allow-Credentials: "true"
        Access-Control-Expose-Headers: {lists: [Retry-After, RateLimit, RateLimit-Policy, Idempotent-Replayed]}
        Vary: {lists: [Origin]}
    - {key: null, headers: {Origin: "https://shop.example"}, gets: 400 idempotency_key_required, with: *readable}
    - {send: POST //payouts, headers: {Origin: "https://shop.example"}, gets: 400 ambiguous_request, with: *readable}
    - key: null
      headers: {Origin: "https://shop.example.test"}
      gets: 400 idempotency_key_required
      with: {Access-Control-Allow-Origin: null, Vary: {lists: [Origin]}}
  runs: 0

- name: With a star, any page can read refusals, but not with its cookies
  options: {cors-origins: "*"}
  namespace: sdk
  steps:
    - key: null
      headers: {Origin: "https://any.example"}
      gets: 400 idempotency_key_required
      with:
        Access-Control-Allow-Origin: "*"
        Access-Control-Allow-Credentials: null
        Access-Control-Expose-Headers: {lists: [Retry-After, X-Should-Retry]}
  runs: 0

- name: Without listed origins, an edge adds no CORS header
  steps:
    - {key: null, headers: {Origin: "https://shop.example"}, gets: 400 idempotency_key_required, with: {Access-Control-Allow-Origin: null}}
    - {headers: {Origin: "https://shop.example"}, gets: 201, with: {Access-Control-Expose-Headers: null}}
  runs: 1

- name: The API decides who reads its own response, and the edge exposes what it adds
  options: *cors
  each: [POST, GET]
  steps:
    - send: $it /payouts
      headers: {Origin: "https://shop.example"}
      api: {headers: {Access-Control-Expose-Headers: Location}}
      gets: 201
      with: {Access-Control-Allow-Origin: null, Access-Control-Expose-Headers: {lists: [Location, RateLimit, RateLimit-Policy]}}
  runs: 1

- name: A replay answers the origin of the retry, and exposes the policy's marker
  options: *cors
  namespace: marked
  steps:
    - headers: {Origin: "https://admin.example"}
      api: {headers: {Access-Control-Allow-Origin: "https://admin.example", Access-Control-Expose-Headers: Location}}
      gets: 201
    - headers: {Origin: "https://admin.example"}
      gets: 201
      with: {X-Seen-Before: "true", Access-Control-Allow-Origin: "https://admin.example", Access-Control-Allow-Credentials: null}
    - headers: {Origin: "https://shop.example"}
      gets: 201
      with:
        X-Seen-Before: "true"
        Access-Control-Allow-Origin: https://shop.example
        Access-Control-Expose-Headers: {lists: [Location, X-Seen-Before, RateLimit]}
        Vary: {lists: [Origin]}
    - {headers: {Origin: "https://other.example"}, gets: 201, with: {Access-Control-Allow-Origin: null}}
  runs: 1

# ---- Refusals that SDKs read ----------------------------------------------------------------

- name: A problem has a type
  options: {error-format: problem}
  steps:
    - headers: {X-Api-Key: null}
      gets: 401 unauthenticated
      with: {Content-Type: application/problem+json}
      members: {type: "about:blank", title: Unauthorized, status: 401}
  runs: 0

- name: The edge's own refusals have the problem type, and say not to retry
  options: &sdk {error-format: problem, problem-type: "https://api.example/problems", retry-header: X-Should-Retry}
  steps:
    - {key: '"a', gets: 400 idempotency_key_invalid, with: {X-Should-Retry: "false"}, members: {type: "https://api.example/problems"}}
    - {headers: {X-Api-Key: null}, gets: 401 unauthenticated, with: {X-Should-Retry: "false"}}
  runs: 0

- name: The policy's refusals say whether a retry can help
  namespace: sdk
  steps:
    - {api: {waits: true}, client: goes on, gets: 201, with: {X-Should-Retry: null}}
    - {gets: 409 idempotency_in_progress, with: {X-Should-Retry: "true"}}
    - {after: the API answers, gets: replay, with: {X-Should-Retry: null}}
    - {body: "[]", gets: 409 idempotency_conflict, with: {X-Should-Retry: "false"}, members: {type: "https://api.example/problems"}}
  runs: 1

- name: While the ledger is down, only preflights and the listed methods without a key pass
  options: {<<: *sdk, ledger: $down, pass-when-down: GET}
  steps:
    - {gets: 503 ledger_unavailable, with: {Retry-After: "1", X-Should-Retry: "true"}}
    - {send: GET /payouts, gets: 503 ledger_unavailable}
    - {send: GET /payouts, key: null, api: {headers: {Semel-No-Effect: "true"}}, gets: 201, with: {Semel-No-Effect: null}}
    - *preflight
  runs: 2

- name: What the ledger cannot take is the client's mistake
  steps:
    - {send: [POST /, {repeat: p, times: 9000}], gets: 400 bad_request}
  runs: 0

# ---- Webhooks -------------------------------------------------------------------------------

- name: A redelivery may differ in the fields that the policy ignores
  namespace: webhooks
  options: &webhooks {key: "json:/id", scope: "const:stripe", free-statuses: "3xx,4xx"}
  steps:
    - {body: '{"id":"$id","amount":5,"pending_webhooks":2}', gets: 201}
    - {body: '{"id":"$id","amount":5,"pending_webhooks":1}', gets: replay}
    - {body: '{"id":"$id","amount":6,"pending_webhooks":2}', gets: 409 idempotency_conflict}
  runs: 1

- name: A forged delivery does not use up the event's id
  namespace: webhooks
  options: *webhooks
  steps:
    - {body: '{"id":"$id","amount":999}', api: {status: 400}, gets: 400}
    - {send: POST /payouts/, body: '{"id":"$id","amount":999}', api: {status: 301}, gets: 301}
    - {body: '{"id":"$id","amount":5}', gets: 201}
    - {body: '{"id":"$id","amount":5}', gets: replay}
  runs: 3
