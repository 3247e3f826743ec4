package rabbitmq

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"io"
	"net"
)

// A message's headers travel in one frame. RabbitMQ holds a publisher to the agreed frame size but
// not itself, so what it adds (x-death, x-delivery-count) can take a delivery past that size. The
// client would close the connection over it, at every delivery, and has no setting to allow it.

const (
	// maxFrame is the largest frame that is written. It is RabbitMQ's default, and most clients'.
	maxFrame = 128 << 10

	// connection.tune and tune-ok have one length, and the frame size at one place.
	frameHeaderBytes, tuneBytes, tuneFrameSizeAt = 7, 20, 13
)

var (
	tunePrefix   = []byte{1, 0, 0, 0, 0, 0, 12, 0, 10, 0, 30}
	tuneOKPrefix = []byte{1, 0, 0, 0, 0, 0, 12, 0, 10, 0, 31}
)

// lenientSocket edits the handshake, so that the client reads frames of any size while the broker
// hears of one that it accepts. The client must be told frameSize before it publishes.
type lenientSocket struct {
	net.Conn
	// frameSize is set when the broker has named its own.
	frameSize uint32
	answered  bool
	// pending is what the client has yet to read of a frame of the handshake.
	pending bytes.Buffer
}

func (s *lenientSocket) Read(p []byte) (int, error) {
	if s.frameSize == 0 && s.pending.Len() == 0 {
		if err := s.readHandshakeFrame(); err != nil {
			return 0, err
		}
	}
	if s.pending.Len() > 0 {
		return s.pending.Read(p)
	}
	return s.Conn.Read(p)
}

func (s *lenientSocket) readHandshakeFrame() error {
	if _, err := io.CopyN(&s.pending, s.Conn, frameHeaderBytes); err != nil {
		return err
	}
	size := binary.BigEndian.Uint32(s.pending.Bytes()[3:])
	if size > maxFrame {
		return nil // this is no AMQP, as the client will say
	}
	if _, err := io.CopyN(&s.pending, s.Conn, int64(size)+1); err != nil {
		return err
	}
	if frame := s.pending.Bytes(); bytes.HasPrefix(frame, tunePrefix) {
		// Zero stands for no limit.
		s.frameSize = min(cmp.Or(binary.BigEndian.Uint32(frame[tuneFrameSizeAt:]), maxFrame), maxFrame)
		binary.BigEndian.PutUint32(frame[tuneFrameSizeAt:], 0)
	}
	return nil
}

// Write relies on the client's flush after each method.
func (s *lenientSocket) Write(p []byte) (int, error) {
	if !s.answered && len(p) == tuneBytes && bytes.HasPrefix(p, tuneOKPrefix) {
		s.answered, p = true, bytes.Clone(p)
		binary.BigEndian.PutUint32(p[tuneFrameSizeAt:], s.frameSize)
	}
	return s.Conn.Write(p)
}
