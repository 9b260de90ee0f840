# Example Prometheus rules. Every process reports the ledger's gauges, hence max.
groups:
  - name: lateack
    rules:
      - alert: LateackDeadLetters
        expr: max by (queue) (lateack_casts{state="dead"}) > 0
        for: 5m
        annotations:
          summary: "Dead letters: run consumer dead causes --queue {{ $labels.queue }}"
      - alert: LateackNoConsumer
        expr: max by (queue) (lateack_slots) == 0
        for: 2m
        annotations:
          summary: "Nothing serves {{ $labels.queue }}"
      - alert: LateackBacklogGrowing
        expr: max by (queue) (lateack_broker_ready) > 1000 and max by (queue) (deriv(lateack_broker_ready[10m])) > 0
        for: 15m
        annotations:
          summary: "{{ $labels.queue }} gets casts faster than it finishes them"
      - alert: LateackStageFailing
        expr: |
          sum by (queue, method, stage) (rate(lateack_stage_duration_seconds_count{outcome="error"}[5m]))
            / sum by (queue, method, stage) (rate(lateack_stage_duration_seconds_count[5m])) > 0.5
        for: 10m
        annotations:
          summary: "Most tries of {{ $labels.method }} {{ $labels.stage }} fail"
      - alert: LateackStalled
        expr: max by (queue) (lateack_stalled_consumers) > 0
        for: 10m # raise this if all your slots may be busy for longer
        annotations:
          summary: "No cast of {{ $labels.queue }} is advancing in a consumer: consumer status says why"
      - alert: LateackSuspects
        expr: max by (queue) (lateack_suspects) > 0
        for: 5m
        annotations:
          summary: "Consumers of {{ $labels.queue }} keep dying, and casts are waiting as suspects"
      - alert: LateackOutboxStuck
        expr: max by (queue) (lateack_outbox_unsent) > 0
        for: 10m
        annotations:
          summary: "Messages for {{ $labels.queue }} cannot be published: see the consumers' logs"
      - alert: LateackStillPaused
        expr: max by (queue) (lateack_paused) == 1
        for: 1h
        annotations:
          summary: "{{ $labels.queue }} has been paused for an hour"
      - alert: LateackBreakerOpen
        expr: max by (limit) (lateack_open_breakers) > 0
        for: 5m
        annotations:
          summary: "Tries under the limit {{ $labels.limit }} keep failing: consumer limit list says why"
      - alert: LateackLimitStillPaused
        expr: max by (limit) (lateack_limit_paused) == 1
        for: 1h
        annotations:
          summary: "The limit {{ $labels.limit }} has been paused for an hour"
      - alert: LateackLedgerDown
        expr: max(lateack_ledger_up) == 0 or absent(lateack_ledger_up)
        for: 2m
        annotations:
          summary: No lateack process can read the ledger
