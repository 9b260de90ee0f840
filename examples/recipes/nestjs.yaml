# NestJS microservices: ClientProxy's emit and send.
queues:
  - name: math
    message:
      method: '.body.pattern | if type == "object" then tojson end'
      id: .body.id
      data: .body.data
      reply: '{id: .correlation_id, isDisposed: true} + if .state == "done" then {response: .result} else {err: {status: "error", message: (.error // .state)}} end'
    pipelines:
      - {method: '{"cmd":"sum"}', stages: [{name: sum, output: '.data | add'}]}
      - method: halve
        stages:
          - name: halve
            outcomes: [{if: '.data % 2 == 1', then: fail, cause: it is odd}]
            output: .data / 2
      - method: "*" # as NestJS does, tell the caller at once
        stages: [{name: refuse, outcomes: [{then: fail, cause: {jq: '"no handler for \(.method)"'}}]}]
