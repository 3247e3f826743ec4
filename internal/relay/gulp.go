package relay

import (
	"context"
	"net"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
)

const (
	// serverBuffer is the size of the pieces in which PostgreSQL sends a long result.
	serverBuffer = 8192
	gulpSize     = 256 << 10
	gulpPause    = 1500 * time.Microsecond
)

// gulpingConn reads a long result in few, large gulps. A reader that keeps up
// with the server is woken for every piece, which costs both more than the bytes do.
type gulpingConn struct {
	net.Conn
	// buffer is made for the first long result.
	buffer, unread []byte
	// streaming says that the last read was amid a long result, and emptied the socket.
	streaming atomic.Bool
}

// gulping makes dial return a gulpingConn.
func gulping(dial pgconn.DialFunc) pgconn.DialFunc {
	return func(ctx context.Context, network, address string) (net.Conn, error) {
		socket, err := dial(ctx, network, address)
		if err != nil {
			return nil, err
		}
		return &gulpingConn{Conn: socket}, nil
	}
}

func (c *gulpingConn) Read(p []byte) (int, error) {
	if len(c.unread) == 0 {
		if c.buffer == nil {
			n, err := c.Conn.Read(p)
			if n >= serverBuffer/2 {
				c.buffer = make([]byte, gulpSize)
			}
			return n, err
		}
		if c.streaming.Load() {
			time.Sleep(gulpPause)
		}
		n, err := c.Conn.Read(c.buffer)
		if n == 0 {
			return 0, err
		}
		c.streaming.Store(n >= serverBuffer && n < gulpSize/2)
		c.unread = c.buffer[:n]
	}
	n := copy(p, c.unread)
	c.unread = c.unread[n:]
	return n, nil
}

func (c *gulpingConn) Write(p []byte) (int, error) {
	c.streaming.Store(false)
	return c.Conn.Write(p)
}
