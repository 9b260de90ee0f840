package cli

import (
	"context"
	"errors"
	"net"
	"testing"

	"github.com/lateack/lateack"
)

func TestOperatorCommandsUseTheProgramsDial(t *testing.T) {
	errTunnel := errors.New("the tunnel is down")
	s := serversOf(lateack.Config{
		BrokerURL: "amqp://127.0.0.1:1", DatabaseURL: "postgres://127.0.0.1:1",
		Dial: func(context.Context, string, string) (net.Conn, error) { return nil, errTunnel },
	})
	book, err := s.openLedger()
	if err != nil {
		t.Fatal(err)
	}
	defer book.Close()
	client, err := s.openBroker()
	if err != nil {
		t.Fatal(err)
	}
	defer client.Close()

	if err := reach(t.Context(), book); !errors.Is(err, errTunnel) {
		t.Errorf("Postgres: got %v", err)
	}
	if _, err := client.Version(t.Context()); !errors.Is(err, errTunnel) {
		t.Errorf("RabbitMQ: got %v", err)
	}
}
