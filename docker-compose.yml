# A development stack: its passwords are public, so its ports stay on loopback.
#
#   docker compose up --build --wait          the servers, a consumer of examples/hello and the dashboard
#   docker compose run --build --rm test      the test suite
name: lateack

x-amqp-url: &amqp-url amqp://lateack:lateack@rabbitmq:5672
x-database-url: &database-url postgres://lateack:lateack@postgres:5432/lateack?sslmode=disable
x-servers: &servers
  rabbitmq: {condition: service_healthy}
  postgres: {condition: service_healthy}
# Each is taken from the environment if it is set there. The Dockerfile has the defaults.
x-base-images: &base-images [LATEACK_GO_IMAGE, LATEACK_RUNTIME_IMAGE]
x-lateack: &lateack
  build: {context: ., target: runtime, args: *base-images}
  healthcheck:
    test: [CMD, wget, -qO-, "http://127.0.0.1:9090/readyz"]
    interval: 5s
    start_period: 60s
  depends_on: *servers
  init: true
  stop_grace_period: 40s # a consumer drains for up to 25 s
  restart: unless-stopped

services:
  rabbitmq:
    image: ${LATEACK_RABBITMQ_IMAGE:-rabbitmq:4.2-management}
    # RabbitMQ files its data under the host name: a new name would start empty.
    hostname: rabbitmq
    environment:
      RABBITMQ_DEFAULT_USER: lateack
      RABBITMQ_DEFAULT_PASS: lateack
    ports:
      - 127.0.0.1:${LATEACK_AMQP_PORT:-5672}:5672
      - 127.0.0.1:${LATEACK_MANAGEMENT_PORT:-15672}:15672
    volumes:
      - rabbitmq:/var/lib/rabbitmq
    healthcheck:
      # Not rabbitmq-diagnostics: as root it can create a cookie that the server cannot read.
      test: [CMD, bash, -c, "exec 3<>/dev/tcp/127.0.0.1/5672"]
      interval: 5s
      retries: 30
    stop_grace_period: 60s # after the default of 10 s, a busy server would be killed
    restart: unless-stopped

  postgres:
    image: ${LATEACK_POSTGRES_IMAGE:-postgres:18}
    command: [postgres, -c, max_connections=500]
    environment:
      POSTGRES_USER: lateack
      POSTGRES_PASSWORD: lateack
    ports:
      - 127.0.0.1:${LATEACK_POSTGRES_PORT:-5432}:5432
    volumes:
      - postgres:/var/lib/postgresql
    healthcheck:
      # Over TCP, which the image's temporary first-run server does not listen on.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=lateack]
      interval: 5s
      retries: 30
    stop_grace_period: 60s
    restart: unless-stopped

  # It publishes no port, so that --scale consumer=3 has nothing to clash over.
  consumer:
    <<: *lateack
    command: [consumer, run, --config, lateack.yaml, --probes, ":9090"]
    working_dir: /etc/lateack
    environment:
      AMQP_URL: *amqp-url
      DATABASE_URL: *database-url
    volumes:
      - ./examples/hello:/etc/lateack:ro

  dashboard:
    <<: *lateack
    command: [consumer, dashboard, --listen, ":8080", --probes, ":9090"]
    environment:
      AMQP_URL: *amqp-url
      DATABASE_URL: *database-url
      # A browser on the host is not on the container's loopback, so it needs a token.
      LATEACK_DASHBOARD_TOKEN: ${LATEACK_DASHBOARD_TOKEN:-lateack}
    ports:
      - 127.0.0.1:${LATEACK_DASHBOARD_PORT:-8080}:8080

  test:
    profiles: [test]
    build: {context: ., target: test, args: *base-images}
    environment:
      LATEACK_TEST_AMQP_URL: *amqp-url
      LATEACK_TEST_DATABASE_URL: *database-url
    depends_on: *servers
    init: true

volumes:
  rabbitmq:
  postgres:
