queues:
  - name: orders
    bindings: [{exchange: shop, routing_key: "order.*"}]
    message:
      method: .routing_key
      id: .body.event_id
    pipelines:
      - {method: order.created, stages: [{name: ship, output: '{shipped: .data.order}'}]}
      - {method: order.cancelled, stages: [{name: refund, output: '{refunded: .data.order}'}]}
