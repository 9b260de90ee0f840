# MassTransit's Publish and Send, in its JSON envelope.
queues:
  - name: orders
    bindings: [{exchange: "Shop.Contracts:OrderPlaced", kind: fanout}]
    message:
      method: '.body.messageType[0] | ltrimstr("urn:message:")'
      id: .body.messageId
      data: .body.message
      deadline: .body.expirationTime
      reply: false
    pipelines:
      - {method: "Shop.Contracts:OrderPlaced", stages: [{name: ship, output: '{shipped: .data.order}'}]}
