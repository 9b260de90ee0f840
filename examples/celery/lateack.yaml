workers:
  shop:
    command: ["${PYTHON:-python3}", -B, -m, lateack.celery, shop]
    processes: 2
    env: {PYTHONPATH: ../../workers/python}
queues:
  - name: ${QUEUE:-celery}
    slots: 2
    celery: {}
    pipelines:
      - method: "*"
        stages:
          - {name: run, worker: shop}
