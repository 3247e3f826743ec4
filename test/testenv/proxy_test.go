package testenv_test

import (
	"io"
	"net"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/waybill-operator/waybill/test/testenv"
)

// proxiedPair returns the two ends of a connection that runs through a proxy.
func proxiedPair(t *testing.T) (proxy *testenv.Proxy, client, server net.Conn) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	proxy = testenv.NewProxy(t, listener.Addr().String())
	client, err = net.Dial("tcp", proxy.Addr())
	require.NoError(t, err)
	server, err = listener.Accept()
	require.NoError(t, err)
	t.Cleanup(func() { _, _ = client.Close(), server.Close() })
	send(t, client)
	require.NoError(t, receive(server, testenv.Patience))
	return proxy, client, server
}

func send(t *testing.T, to net.Conn) {
	_, err := to.Write([]byte{1})
	require.NoError(t, err)
}

func receive(from net.Conn, wait time.Duration) error {
	_ = from.SetReadDeadline(time.Now().Add(wait))
	_, err := from.Read(make([]byte, 1))
	return err
}

const moment = 100 * time.Millisecond

func TestProxyStallHoldsBytesUntilHealed(t *testing.T) {
	t.Parallel()
	proxy, client, server := proxiedPair(t)
	proxy.Stall()
	send(t, client)
	require.ErrorIs(t, receive(server, moment), os.ErrDeadlineExceeded)
	proxy.Heal()
	assert.NoError(t, receive(server, testenv.Patience))
}

func TestProxyDropsOneDirection(t *testing.T) {
	t.Parallel()
	proxy, client, server := proxiedPair(t)
	proxy.DropRequests()
	send(t, client)
	send(t, server)
	assert.NoError(t, receive(client, testenv.Patience))
	assert.ErrorIs(t, receive(server, moment), os.ErrDeadlineExceeded)
}

func TestProxyCutClosesOldAndNewConnections(t *testing.T) {
	t.Parallel()
	proxy, client, _ := proxiedPair(t)
	proxy.Cut()
	assert.ErrorIs(t, receive(client, testenv.Patience), io.EOF)
	fresh, err := net.Dial("tcp", proxy.Addr())
	require.NoError(t, err)
	assert.ErrorIs(t, receive(fresh, testenv.Patience), io.EOF)
	assert.NoError(t, fresh.Close())
}
