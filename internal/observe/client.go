package observe

import (
	"reflect"
	"sync"

	"github.com/waybill-operator/waybill/pkg/delivery"
)

// Client keeps the one client of a connection, and replaces it when the address or a Secret changes.
// A client that was replaced is closed when its last user is done.
type Client[T interface{ Close() }] struct {
	mu      sync.Mutex
	current *counted[T]
}

type counted[T interface{ Close() }] struct {
	client     T
	connection delivery.Connection
	// users counts the Client itself while this one is current.
	users int
}

// Update makes a client with open, unless the present one was made from the same connection. After an
// error there is no client.
func (c *Client[T]) Update(connection delivery.Connection, open func(delivery.Connection) (T, error)) error {
	c.mu.Lock()
	same := c.current != nil && reflect.DeepEqual(c.current.connection, connection)
	c.mu.Unlock()
	if same {
		return nil
	}
	client, err := open(connection)
	if err != nil {
		c.Close()
		return err
	}
	c.replace(&counted[T]{client: client, connection: connection, users: 1})
	return nil
}

// Use calls f with the present client, and reports whether there was one.
func (c *Client[T]) Use(f func(T)) bool {
	c.mu.Lock()
	current := c.current
	if current == nil {
		c.mu.Unlock()
		return false
	}
	current.users++
	c.mu.Unlock()
	defer c.release(current)
	f(current.client)
	return true
}

// Close forgets the client, and with it the contents of its Secrets.
func (c *Client[T]) Close() { c.replace(nil) }

func (c *Client[T]) replace(next *counted[T]) {
	c.mu.Lock()
	old := c.current
	c.current = next
	c.mu.Unlock()
	if old != nil {
		c.release(old)
	}
}

func (c *Client[T]) release(used *counted[T]) {
	c.mu.Lock()
	used.users--
	last := used.users == 0
	c.mu.Unlock()
	if last {
		used.client.Close()
	}
}
