queues:
  - name: ${TOPIC:-engine}
    slots: 2
    oslo: {exchange: example, server: engine-1}
    pipelines:
      - method: create_stack@1.2
        stages:
          - name: validate
            exec: [./handler.py, validate]
            outcomes: &exceptions
              - {if: .response.exit_code == 3, then: fail, cause: {jq: .response.stdout}}
          - name: create
            exec: [./handler.py, create]
            outcomes: *exceptions
      - method: show_stack@1.2
        stages:
          - name: show
            exec: [./handler.py, show]
            outcomes: *exceptions
