package sandbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"strconv"
	"sync"
)

// Loopback is where a server listens unless its config names a host.
const Loopback = "127.0.0.1"

// These lie below the range from which the kernel picks the ports of outgoing connections, so a
// port is still free when its server restarts.
const (
	firstPort = 12000
	lastPort  = 29999
)

var claims struct {
	sync.Mutex
	held []net.Listener
}

// FreePorts returns ports that nothing listens on, and that no other caller in any process is
// given while this process lives.
func FreePorts(n int) ([]int, error) {
	claims.Lock()
	defer claims.Unlock()
	var ports []int
	for attempt := 0; len(ports) < n; attempt++ {
		if attempt > lastPort-firstPort {
			return nil, errors.New("no free TCP port")
		}
		port := firstPort + rand.IntN(lastPort-firstPort)
		claim, err := net.Listen("unix", fmt.Sprintf("@waybill-port-%d", port))
		if err != nil {
			continue
		}
		claims.held = append(claims.held, claim)
		// A trial listener would not do: a concurrent fork can keep it open for a moment.
		if dial(context.Background(), Addr(Loopback, port)) != nil {
			ports = append(ports, port)
		}
	}
	return ports, nil
}

// Addr joins a host, by default Loopback, and a port.
func Addr(host string, port int) string {
	return net.JoinHostPort(cmp.Or(host, Loopback), strconv.Itoa(port))
}

// Listening is a readiness probe that passes once addr accepts a connection.
func Listening(addr string) func(context.Context) error {
	return func(ctx context.Context) error { return dial(ctx, addr) }
}

func dial(ctx context.Context, addr string) error {
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", addr)
	if err != nil {
		return err
	}
	return conn.Close()
}
