package testenv

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"io"
	"net"
	"net/netip"
	"net/url"
	"sync"
	"testing"

	"github.com/waybill-operator/waybill/hack/sandbox"
)

type fault int

const (
	healthy fault = iota
	cut
	stalled
	droppingRequests
	droppingReplies
)

// Proxy stands between clients and one or more TCP servers, with one fault at a time.
type Proxy struct {
	listeners []net.Listener
	// readReply returns the next bytes for the client. It may use buffer for them.
	readReply readFunc
	workers   sync.WaitGroup

	mu      sync.Mutex
	changed *sync.Cond
	fault   fault
	links   map[*link]struct{}
	// moved replaces the server's address, once Retarget has set it.
	moved string
	// doomed marks the one piece that DropOnce has yet to discard.
	doomed []byte
}

type readFunc func(from net.Conn, buffer []byte) ([]byte, error)

// link is a client's connection and its twin to the server. The proxy's mutex guards the flags.
type link struct {
	client, server  net.Conn
	closed, damaged bool
}

// NewProxy starts a proxy on loopback for the server at target.
func NewProxy(t testing.TB, target string) *Proxy {
	t.Helper()
	p := newProxy(t)
	p.serve(p.listen(t, sandbox.Loopback), target)
	return p
}

// ProxyURL starts a proxy for the server of a URL, and returns the URL that leads through it.
func ProxyURL(t testing.TB, serverURL string) (*Proxy, string) {
	t.Helper()
	address := must(url.Parse(serverURL))(t)
	p := NewProxy(t, address.Host)
	address.Host = p.Addr()
	return p, address.String()
}

// KafkaProxy starts a proxy for plaintext brokers. It rewrites the addresses that they advertise,
// so any client that starts from Addrs stays on the proxy.
func KafkaProxy(t testing.TB, brokers []string) *Proxy {
	t.Helper()
	p := newProxy(t)
	var direct, proxied [][]byte
	for _, broker := range brokers {
		address := must(netip.ParseAddrPort(broker))(t)
		listener := p.listen(t, address.Addr().String())
		direct = append(direct, kafkaAddress(address))
		proxied = append(proxied, kafkaAddress(netip.MustParseAddrPort(listener.Addr().String())))
	}
	p.readReply = func(from net.Conn, _ []byte) ([]byte, error) {
		frame, err := readKafkaFrame(from)
		for i := range direct {
			frame = bytes.ReplaceAll(frame, direct[i], proxied[i])
		}
		return frame, err
	}
	for i, broker := range brokers {
		p.serve(p.listeners[i], broker)
	}
	return p
}

// kafkaAddress is how every Kafka response spells a broker: its host, then its port in four bytes.
// The proxy listens on the same host, so swapping one for the other changes no length.
func kafkaAddress(address netip.AddrPort) []byte {
	return binary.BigEndian.AppendUint32([]byte(address.Addr().String()), uint32(address.Port()))
}

func readKafkaFrame(from io.Reader) ([]byte, error) {
	frame := make([]byte, 4)
	if _, err := io.ReadFull(from, frame); err != nil {
		return nil, err
	}
	frame = append(frame, make([]byte, binary.BigEndian.Uint32(frame))...)
	if _, err := io.ReadFull(from, frame[4:]); err != nil {
		return nil, err
	}
	return frame, nil
}

func readChunk(from net.Conn, buffer []byte) ([]byte, error) {
	n, err := from.Read(buffer)
	return buffer[:n], err
}

// Addr is the proxy's address for its first server.
func (p *Proxy) Addr() string { return p.Addrs()[0] }

// Addrs holds the proxy's address for each server.
func (p *Proxy) Addrs() []string {
	var addrs []string
	for _, listener := range p.listeners {
		addrs = append(addrs, listener.Addr().String())
	}
	return addrs
}

// Cut closes every connection, and each new one at once.
func (p *Proxy) Cut() { p.set(cut) }

// Stall holds all bytes back, and the news of a closed connection too, until the next change.
func (p *Proxy) Stall() { p.set(stalled) }

// DropRequests discards what clients send. Replies still arrive.
func (p *Proxy) DropRequests() { p.set(droppingRequests) }

// DropReplies discards what servers send, so a server acts and its client never hears of it.
func (p *Proxy) DropReplies() { p.set(droppingReplies) }

// DropOnce discards the next piece that has these bytes, and leaves its connection open.
func (p *Proxy) DropOnce(marker []byte) (dropped func() bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.doomed = marker
	return func() bool {
		p.mu.Lock()
		defer p.mu.Unlock()
		return p.doomed == nil
	}
}

// Heal ends the fault. Stalled bytes go on; a connection that lost bytes is closed.
func (p *Proxy) Heal() { p.set(healthy) }

// CloseConnections closes the present connections and leaves the fault as it is.
func (p *Proxy) CloseConnections() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for l := range p.links {
		p.closeLocked(l)
	}
}

// Retarget sends the new connections of a proxy for one server to another, as a Service would.
func (p *Proxy) Retarget(target string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.moved = target
}

func (p *Proxy) set(f fault) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for l := range p.links {
		if f == cut || l.damaged && f != p.fault {
			p.closeLocked(l)
		}
	}
	p.fault = f
	p.changed.Broadcast()
}

func (p *Proxy) closeLocked(l *link) {
	l.closed = true
	_, _ = l.client.Close(), l.server.Close()
	delete(p.links, l)
	p.changed.Broadcast()
}

func newProxy(t testing.TB) *Proxy {
	p := &Proxy{readReply: readChunk, links: map[*link]struct{}{}}
	p.changed = sync.NewCond(&p.mu)
	t.Cleanup(func() {
		for _, listener := range p.listeners {
			_ = listener.Close()
		}
		p.Cut()
		p.workers.Wait()
	})
	return p
}

func (p *Proxy) listen(t testing.TB, host string) net.Listener {
	t.Helper()
	listener := must(net.Listen("tcp", sandbox.Addr(host, 0)))(t)
	p.listeners = append(p.listeners, listener)
	return listener
}

func (p *Proxy) serve(listener net.Listener, target string) {
	p.workers.Go(func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			p.workers.Go(func() { p.connect(client, target) })
		}
	})
}

func (p *Proxy) connect(client net.Conn, target string) {
	p.mu.Lock()
	target = cmp.Or(p.moved, target)
	p.mu.Unlock()
	server, err := net.DialTimeout("tcp", target, Patience)
	if err != nil {
		_ = client.Close()
		return
	}
	l := &link{client: client, server: server}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.fault == cut {
		p.closeLocked(l)
		return
	}
	p.links[l] = struct{}{}
	p.workers.Go(func() { p.pump(l, client, server, readChunk, droppingRequests) })
	p.workers.Go(func() { p.pump(l, server, client, p.readReply, droppingReplies) })
}

func (p *Proxy) pump(l *link, from, to net.Conn, read readFunc, dropOn fault) {
	buffer := make([]byte, 64<<10)
	for {
		data, err := read(from, buffer)
		if p.admit(l, data, dropOn) && err == nil {
			_, err = to.Write(data)
		}
		if err != nil {
			p.mu.Lock()
			p.closeLocked(l)
			p.mu.Unlock()
			return
		}
	}
}

// admit waits out a stall, and says whether the bytes in hand may pass.
func (p *Proxy) admit(l *link, data []byte, dropOn fault) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	for p.fault == stalled && !l.closed {
		p.changed.Wait()
	}
	if p.doomed != nil && bytes.Contains(data, p.doomed) {
		p.doomed = nil
		return false
	}
	if p.fault == dropOn {
		l.damaged = true
	}
	return p.fault != dropOn && !l.closed
}
