workers:
  engine:
    command: ["${PYTHON:-python3}", -B, engine.py]
    env:
      PYTHONPATH: ../../workers/python    # where oslo.messaging finds the driver
      TRANSPORT_URL: ${TRANSPORT_URL}     # lateack://USER:PASSWORD@HOST:PORT
queues:
  - name: ${TOPIC:-engine}
    slots: 2
    oslo: {exchange: example, server: engine-1}
    pipelines:
      - method: "*"
        stages: [{name: serve, worker: engine}]
