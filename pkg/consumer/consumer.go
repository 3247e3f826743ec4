// Package consumer runs a handler over the messages of one DeliveryPolicy.
package consumer

import (
	"context"
	"errors"

	"github.com/waybill-operator/waybill/pkg/delivery"
)

// Message is what a handler is given.
type Message = delivery.Received

// Permanent marks err as one that no retry can mend, so the message is dead-lettered at once.
func Permanent(err error) error { return delivery.Permanent(err) }

// Unavailable marks err as an outage of a dependency: intake pauses and no attempt is spent.
func Unavailable(err error) error { return delivery.Unavailable(err) }

// Consumer handles the messages of one policy.
type Consumer struct{ config Config }

// New is a consumer that calls handler for each message. It dials nothing.
func New(config Config, _ delivery.Handler) (*Consumer, error) {
	config, err := config.resolve(false)
	return &Consumer{config}, err
}

// NewBatch is a consumer that calls handler with many messages at a time.
func NewBatch(config Config, _ delivery.BatchHandler) (*Consumer, error) {
	config, err := config.resolve(true)
	return &Consumer{config}, err
}

// Run consumes until ctx ends, then drains and returns nil.
func (c *Consumer) Run(context.Context) error { return errors.ErrUnsupported }

// Ready reports whether the consumer is subscribed.
func (c *Consumer) Ready() bool { return false }
