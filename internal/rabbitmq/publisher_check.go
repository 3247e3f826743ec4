package rabbitmq

import (
	"errors"
	"fmt"

	amqp "github.com/rabbitmq/amqp091-go"
)

func isRoutingHeader(name string) bool { return name == "CC" || name == "BCC" }

// checkPublishing turns away what would cost the whole connection.
func checkPublishing(m *Publishing, frameRoom int) error {
	const shortString, fixedProperties = 255, 64
	if len(m.RoutingKey) > shortString {
		return fmt.Errorf("the routing key has %d bytes and AMQP allows %d", len(m.RoutingKey), shortString)
	}
	if len(m.MessageId) > shortString {
		return fmt.Errorf("the id has %d bytes and AMQP allows %d", len(m.MessageId), shortString)
	}
	size := fixedProperties
	for _, property := range [...]string{m.MessageId, m.ContentType, m.ContentEncoding, m.CorrelationId, m.ReplyTo, m.Expiration, m.Type, m.AppId} {
		if len(property) > shortString {
			return fmt.Errorf("a property, such as the content type, has %d bytes and AMQP allows %d", len(property), shortString)
		}
		size += len(property)
	}
	for name := range m.Headers {
		if isRoutingHeader(name) {
			return fmt.Errorf("RabbitMQ takes the header %s for more routing keys: rename it", name)
		}
		if len(name) > shortString {
			return fmt.Errorf("a header name has %d bytes and AMQP allows %d", len(name), shortString)
		}
	}
	if m.Headers.Validate() != nil {
		return errors.New("a header has a type that AMQP cannot carry")
	}
	if size += fieldSize(m.Headers); frameRoom > 0 && size > frameRoom {
		return fmt.Errorf("the headers take %d bytes and must fit one frame, which has room for %d", size, frameRoom)
	}
	return nil
}

// fieldSize is at least the encoded size of a field of a table.
func fieldSize(field any) int {
	const typeAndLength, largestScalar = 5, 9
	size := typeAndLength
	switch value := field.(type) {
	case string:
		return size + len(value)
	case []byte:
		return size + len(value)
	case []any:
		for _, element := range value {
			size += fieldSize(element)
		}
		return size
	case amqp.Table:
		for name, element := range value {
			size += 1 + len(name) + fieldSize(element)
		}
		return size
	}
	return largestScalar
}
