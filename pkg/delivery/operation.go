package delivery

import (
	"cmp"
	"errors"
	"fmt"
)

// OperationID returns what a repeat of the message is known by: the value of
// the policy's key header if it names one, or else the message id.
//
// A message that lacks the declared header, or has no id under [ExactlyOnce],
// gets a [Permanent] error. Otherwise an empty result means that the message
// cannot be known again, and must never be taken for a repeat.
func (s *Settings) OperationID(message *Message) (string, error) {
	if header := s.Deduplication.KeyHeader; header != "" {
		if id := message.Headers.Get(header); id != "" {
			return id, nil
		}
		// These two are fields of a message and not among its headers.
		if header == HeaderKey && len(message.Key) > 0 {
			return string(message.Key), nil
		}
		if header != HeaderID {
			return "", Permanent(fmt.Errorf("the message has no header %q, which the policy names as its operation id: have the producer set it", header))
		}
	}
	if message.ID == "" && s.Guarantee == ExactlyOnce {
		return "", Permanent(errors.New("the message has no id, so a repeat could not be recognised: have the producer set one"))
	}
	return message.ID, nil
}

// Subscription is "kafka:<group>:<topic>" or "rabbitmq:<vhost>:<queue>", and
// empty if the settings name neither. It scopes duplicate markers: what locates
// the messages cannot change, whereas a policy can return under another name.
func (s *Settings) Subscription() string {
	if k := s.Kafka; k != nil && k.Group != "" {
		return "kafka:" + k.Group + ":" + k.Topic
	}
	if r := s.RabbitMQ; r != nil && r.Queue != "" {
		return "rabbitmq:" + cmp.Or(r.VHost, "/") + ":" + r.Queue
	}
	return ""
}
