package relay

// rowBuffer is the memory of one batch. Reusing it leaves the collector so
// little to do that it can keep the heap small.
type rowBuffer struct {
	rows  []Row
	bytes []byte
}

// spareBuffers holds the buffers of batches that are done with.
type spareBuffers chan *rowBuffer

func (s spareBuffers) take(size int) *rowBuffer {
	select {
	case buffer := <-s:
		return buffer
	default:
		return &rowBuffer{bytes: make([]byte, size)}
	}
}

func (s spareBuffers) recycle(buffer *rowBuffer) {
	clear(buffer.rows)
	select {
	case s <- buffer:
	default:
	}
}
