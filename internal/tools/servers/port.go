package servers

import (
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"strconv"
)

// ReservePort returns a free loopback TCP port, which no other caller in any
// process is given until the reservation is closed.
//
// Ports come from below the ephemeral range, so that no outgoing connection
// takes one while its server is down. The reservation is the UDP port of the
// same number.
func ReservePort() (port int, reservation io.Closer, err error) {
	for range 200 {
		port = 20000 + rand.IntN(12000)
		udp, err := net.ListenPacket("udp", loopback(port))
		if err != nil {
			continue
		}
		if tcp, err := net.Listen("tcp", loopback(port)); err == nil {
			return port, udp, tcp.Close()
		}
		udp.Close()
	}
	return 0, nil, errors.New("found no free loopback port from 20000 to 31999")
}

// port reserves a port until the server is closed.
func (s *Server) port() (int, error) {
	port, reservation, err := ReservePort()
	if err == nil {
		s.owned = append(s.owned, reservation)
	}
	return port, err
}

func loopback(port int) string { return "127.0.0.1:" + strconv.Itoa(port) }
