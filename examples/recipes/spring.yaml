# Spring AMQP, with its JSON message converter.
queues:
  - name: orders
    message:
      method: .meta.__TypeId__
      reply: 'select(.state == "done") | .result' # convertSendAndReceive would take any reply for a result
    pipelines:
      - method: com.shop.OrderPlaced
        stages:
          - name: ship
            outcomes: [{if: '.data.city == null', then: fail, cause: no city}]
            output: '{shipped: .data.city}'
