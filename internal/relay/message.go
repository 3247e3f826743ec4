package relay

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/waybill-operator/waybill/internal/relayspec"
	"github.com/waybill-operator/waybill/pkg/delivery"
)

var errHeadersNoObject = errors.New("the headers are not a JSON object")

// message makes m from a row. Its errors go to status, so they quote no content.
func (d *dispatcher) message(config *relayspec.Config, row *Row, m *delivery.Message) error {
	switch {
	case row.unread || len(row.Payload) > maxPayload:
		return fmt.Errorf("the payload is too large: the relay sends at most %d MiB", maxPayload>>20)
	case len(row.Headers) > maxHeaderBytes:
		return fmt.Errorf("the headers take %d bytes as JSON, and the relay sends at most %d MiB: move the data to the payload", len(row.Headers), maxHeaderBytes>>20)
	case row.ID == "":
		return errors.New("the id is NULL or empty")
	case row.Topic == "":
		return errors.New("the topic is NULL or empty")
	}
	headers, err := appendJSONHeaders(slices.Clone(row.ColumnHeaders), row.Headers)
	if err != nil {
		return err
	}
	if len(headers) > maxHeaders {
		return fmt.Errorf("there are %d headers, and the relay sends at most %d: move the data to the payload", len(headers), maxHeaders)
	}
	// Time stays zero: Kafka's retention would count from an old row's timestamp.
	*m = delivery.Message{ID: row.ID, Topic: row.Topic, Key: row.Key, Payload: row.Payload, Headers: headers}
	if len(headers) > 0 {
		if config.Connection.Kafka != nil {
			err = reserveHeader(m, delivery.HeaderID, []byte(row.ID))
		} else if row.Key != nil {
			err = reserveHeader(m, delivery.HeaderKey, row.Key)
		}
	}
	if err != nil || d.encode == nil {
		return err
	}
	return d.encode(m)
}

// reserveHeader keeps a row's own header from passing for its id or key.
func reserveHeader(m *delivery.Message, name string, value []byte) error {
	m.Headers = slices.DeleteFunc(m.Headers, func(h delivery.Header) bool { return h.Key == name && bytes.Equal(h.Value, value) })
	if _, taken := m.Headers.Lookup(name); taken {
		return fmt.Errorf("the header %q differs from the row's %s, which travels under that name: rename it", name, name)
	}
	return nil
}

// appendJSONHeaders adds the members of a JSON object, in order. A string gives
// its text, null a header with no value, and anything else its JSON. It walks
// the text itself because a json.Decoder costs more than all the rest of a row.
func appendJSONHeaders(headers delivery.Headers, text []byte) (delivery.Headers, error) {
	text = trimJSON(text)
	if len(text) == 0 || string(text) == "null" {
		return headers, nil
	}
	if text[0] != '{' || !json.Valid(text) {
		return nil, errHeadersNoObject
	}
	for rest := text[1:]; len(rest) > 0 && trimJSON(rest)[0] != '}'; {
		var name, value []byte
		name, rest = cutJSON(rest)
		value, rest = cutJSON(rest)
		headers = append(headers, delivery.Header{Key: string(headerText(name)), Value: headerText(value)})
	}
	return headers, nil
}

func trimJSON(text []byte) []byte { return bytes.Trim(text, " \t\r\n") }

// cutJSON splits the inside of a valid object at the delimiter after its first value.
func cutJSON(text []byte) (value, rest []byte) {
	depth, quoted := 0, false
	for i := 0; ; i++ {
		switch c := text[i]; {
		case quoted && c == '\\':
			i++
		case c == '"':
			quoted = !quoted
		case quoted:
		case depth == 0 && (c == ':' || c == ',' || c == '}'):
			return trimJSON(text[:i]), text[i+1:]
		case c == '{' || c == '[':
			depth++
		case c == '}' || c == ']':
			depth--
		}
	}
}

func headerText(value []byte) []byte {
	switch {
	case value[0] == 'n':
		return nil
	case value[0] != '"':
		return value
	case bytes.IndexByte(value, '\\') < 0:
		return value[1 : len(value)-1]
	}
	var text string
	_ = json.Unmarshal(value, &text) // known to be a valid string
	return []byte(text)
}

// headersJSON is the inverse of appendJSONHeaders for text values, and nil for none.
func headersJSON(headers delivery.Headers) []byte {
	var text []byte
	for _, header := range headers {
		name, _ := json.Marshal(header.Key)
		value := []byte("null")
		if header.Value != nil {
			value, _ = json.Marshal(string(header.Value))
		}
		text = fmt.Appendf(text, ",%s:%s", name, value)
	}
	if text == nil {
		return nil
	}
	text[0] = '{'
	return append(text, '}')
}
