package source

import "context"

// Claim is the right to settle messages: one assignment of a Kafka partition,
// or one AMQP channel. Once it has ended, its messages belong to someone else.
type Claim struct {
	held, open context.Context
	end, close context.CancelFunc
}

// NewClaim is a claim that is held and open.
func NewClaim() *Claim {
	c := new(Claim)
	c.held, c.end = context.WithCancel(context.Background())
	c.open, c.close = context.WithCancel(c.held)
	return c
}

// Close says that no more work may start. What has finished can still be settled.
func (c *Claim) Close() { c.close() }

// End says that nothing can be settled any more.
func (c *Claim) End() { c.end() }

// Open is a context that lasts until Close or End.
func (c *Claim) Open() context.Context { return c.open }

// Held is a context that lasts until End.
func (c *Claim) Held() context.Context { return c.held }
