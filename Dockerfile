FROM golang:1.26-bookworm AS source
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .

# The fault tests start and kill servers of their own, so this image has them too.
FROM source AS test
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends \
        rabbitmq-server postgresql pgbouncer amqp-tools python3-pika python3-oslo.messaging chromium procps \
    && rm -rf /var/lib/apt/lists/*
CMD ["./dev", "test"]

FROM source AS build
RUN CGO_ENABLED=0 go build -trimpath -o /out/ ./cmd/consumer ./cmd/publisher

# Alpine rather than an empty image, so that exec stages have a shell and its tools.
FROM alpine:3.22
COPY --from=build /out/ /usr/local/bin/
USER nobody
CMD ["consumer", "--help"]
