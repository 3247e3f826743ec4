package rabbitmq

import (
	"crypto/tls"
	"io"
	"net"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/waybill-operator/waybill/test/testenv"
)

func TestClosingASecureSocketWaitsForNoReader(t *testing.T) {
	t.Parallel()
	ca := testenv.NewCA(t)
	issued := testenv.Issue(t, ca, "broker")
	certificate, err := tls.LoadX509KeyPair(issued.CertFile, issued.KeyFile)
	require.NoError(t, err)
	// A pipe has no buffer, so it is like a socket that is full.
	near, far := net.Pipe()
	client := tls.Client(near, &tls.Config{RootCAs: ca.Pool(), ServerName: "localhost"})
	server := tls.Server(far, &tls.Config{Certificates: []tls.Certificate{certificate}, SessionTicketsDisabled: true})
	accepted := make(chan error, 1)
	go func() { accepted <- server.HandshakeContext(t.Context()) }()
	require.NoError(t, client.HandshakeContext(t.Context()))
	require.NoError(t, <-accepted)

	require.NoError(t, (&brokerSocket{Conn: client}).Close(), "a farewell would time out")
	_, err = far.Read(make([]byte, 1))
	require.ErrorIs(t, err, io.EOF)
}
