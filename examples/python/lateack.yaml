workers:
  shop: {command: [python3, -m, lateack, shop], processes: 2}
queues:
  - name: ${QUEUE:-shop}
    pipelines:
      - method: pay
        stages: [{name: charge, worker: shop}]
