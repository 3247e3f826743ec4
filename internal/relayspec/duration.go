package relayspec

import (
	"time"

	"github.com/waybill-operator/waybill/pkg/delivery"
)

// Duration is written as in the API: 500ms, 1h30m, 7d.
type Duration time.Duration

// MarshalText implements encoding.TextMarshaler.
func (d Duration) MarshalText() ([]byte, error) {
	return []byte(delivery.FormatDuration(time.Duration(d))), nil
}

// UnmarshalText implements encoding.TextUnmarshaler.
func (d *Duration) UnmarshalText(text []byte) error {
	parsed, err := delivery.ParseDuration(string(text))
	*d = Duration(parsed)
	return err
}
