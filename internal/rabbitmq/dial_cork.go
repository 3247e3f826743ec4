package rabbitmq

import (
	"bufio"
	"net"
	"sync"
	"sync/atomic"
)

// corkedSocket gathers a burst of publishes into few writes. The library
// flushes after each message, which costs both ends a system call.
type corkedSocket struct {
	net.Conn
	// held counts the callers that may be stuck in the library.
	held atomic.Int32

	mu     sync.Mutex
	buffer *bufio.Writer
	corks  int
}

func (s *corkedSocket) Write(data []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	n, err := s.buffer.Write(data)
	if err == nil && s.corks == 0 {
		err = s.buffer.Flush()
	}
	return n, err
}

// burst runs write with the socket corked.
func (s *corkedSocket) burst(write func()) {
	s.held.Add(1)
	defer s.held.Add(-1)
	s.mu.Lock()
	s.corks++
	s.mu.Unlock()

	write()

	s.mu.Lock()
	defer s.mu.Unlock()
	s.corks--
	if s.buffer.Flush() != nil {
		_ = s.Close() // the library's reader then fails what is pending
	}
}
