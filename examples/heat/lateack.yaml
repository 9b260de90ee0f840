workers:
  heat:
    # This is what the heat-engine script does. Debian has that in a package which also starts a service.
    command: ["${PYTHON:-python3}", -c, "from heat.cmd.engine import main; main()", --config-file, heat.conf]
    env: {PYTHONPATH: ../../workers/python, PYTHONDONTWRITEBYTECODE: "1"}
    start_timeout: 3m
    stop_timeout: 20s
queues:
  - name: engine_worker
    slots: 2
    oslo: {exchange: heat, topic_only: true}
    pipelines:
      - method: "*"
        stages: [{name: serve, worker: heat}]
