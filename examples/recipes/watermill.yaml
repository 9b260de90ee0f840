# Watermill's CQRS commands and events, with its JSON marshaler.
queues:
  - name: orders
    message:
      method: .meta.name
      id: .meta._watermill_message_uuid
    pipelines:
      - {method: main.OrderPlaced, stages: [{name: ship, output: '{shipped: .data.order}'}]}
