# An ao Messenger Unit. It signs each message, writes it to its process's
# scheduler, pulls the result from a compute unit, and does the same for all
# that the result asks for.
workers:
  signer: {command: ["${NODE:-node}", signer.js]}
queues:
  - name: ${QUEUE:-messages}
    slots: 8
    pipelines:
      - method: message
        retry: &retry {initial: 100ms, max: 1s}
        stages:
          # The signed item is saved, so every try of the write sends the same bytes.
          - &sign {name: build-tx, worker: signer}

          - name: write-message
            http: &write
              url: ${AO_URL}/router # which redirects to the scheduler
              body_base64: .results."build-tx".item
            outcomes:
              # A wallet computes nothing, so there is no result to pull.
              - if: |
                  (.data.Target | startswith("wallet-"))
                  and (.response.status == 200 or .response.body.error == "Message already exists")
                then: finish
              # An earlier try got through, and its answer was lost.
              - &repeated
                if: '.response.status == 400 and .response.body.error == "Message already exists"'
                then: next

          - name: get-cu-address
            http:
              method: GET
              url: {jq: '@uri "${AO_URL}/locate/\(.data.Target)"'}

          - name: pull-result
            http:
              method: GET
              url: {jq: '.results."get-cu-address".cu + @uri "/result/\(.results."build-tx".id)?process-id=\(.data.Target)"'}
            # These casts commit with the stage, so a result fans out exactly once.
            emit: &fan-out |
              .response.body
              | (.Messages[]? | {method: "message", data: .}),
                (.Spawns[]? | {method: "spawn", data: .}),
                (.Assignments[]? | {method: "assign", data: {Message, Process: .Processes[]}})

      - method: spawn
        retry: *retry
        stages:
          - *sign

          # The new process's id is that of the signed item.
          - name: spawn-process
            http: *write
            outcomes: [*repeated]

          - {name: build-success-tx, worker: signer}

          - name: send-spawn-success
            http:
              <<: *write
              body_base64: .results."build-success-tx".item
            outcomes: [*repeated]

          - name: pull-result
            http:
              method: GET
              url: {jq: '@uri "${AO_URL}/cu/result/\(.results."build-success-tx".id)?process-id=\(.data.From)"'}
            emit: *fan-out

      - method: assign
        retry: *retry
        stages:
          - name: locate-process
            http:
              method: GET
              url: {jq: '@uri "${AO_URL}/locate/\(.data.Process)"'}

          - name: write-assign
            http:
              url: {jq: '.results."locate-process".scheduler + @uri "?process-id=\(.data.Process)&assign=\(.data.Message)"'}
              body: '{}'
            outcomes: [*repeated]

          - name: pull-result
            http:
              method: GET
              url: {jq: '.results."locate-process".cu + @uri "/result/\(.data.Message)?process-id=\(.data.Process)"'}
            emit: *fan-out
