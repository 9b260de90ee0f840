# The part of the application whose calls are made by workers. hosted.go is their program.
workers:
  caller: {command: ["${SELF}", host], processes: 2, stop_timeout: 300ms}
queues:
  - name: hosted
    slots: 8
    pipelines:
      - method: plain
        retry: {attempts: 1}
        stages:
          - {name: call, worker: caller}
          - &record
            name: record
            sql:
              query: |
                insert into effects (name, stage, queue, worker, release, receipt, saw)
                values ($1, 'record', 'hosted', $2, 0, $3, '{}')
              args: [.data.name, '${WORKER} | tonumber', .results.call]
      # A timeout spends an attempt, and on a busy machine a sound try may time out too.
      - method: impatient
        stages:
          - {name: call, worker: caller, timeout: 1s, retry: {initial: 1ms}}
          - *record
