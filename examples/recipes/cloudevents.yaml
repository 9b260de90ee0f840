# CloudEvents in structured mode. An id is unique only within its source.
queues:
  - name: orders
    message:
      method: .body.type
      id: '.body | select(.id) | "\(.source) \(.id)"'
      data: .body.data
    pipelines:
      - {method: com.shop.order.placed, stages: [{name: ship, output: '{shipped: .data.order}'}]}
