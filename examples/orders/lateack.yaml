workers:
  shop: {command: ["${PYTHON:-python3}", -m, lateack, shop], processes: 2}

limits:
  bank: {rate: 10/s, concurrency: 2, breaker: {failures: 5, for: 30s}}

schedules:
  - {name: nightly, cron: "0 2 * * *", zone: Europe/Berlin, queue: "${QUEUE:-orders}", method: reconcile}

queues:
  - name: ${QUEUE:-orders}
    pipelines:
      - method: order.place
        stages:
          - name: reserve
            worker: shop
            undo: {worker: shop} # calls undo_reserve
          - name: charge
            worker: shop
            limit: bank
            timeout: 30s
            undo: {worker: shop, limit: bank}
            outcomes:
              - if: .response.then == "next" and .data.cents < 10000 # a small order needs no approval
                then: {goto: ship}
          - name: approval
            signal: {name: approved, timeout: 3d}
            outcomes:
              - {if: .response.data.ok == false, then: fail, cause: the order was refused}
          - name: ship
            worker: shop

      - method: reconcile
        stages:
          - {name: reconcile, worker: shop}
