package dispatch

import (
	"encoding/json"
	"fmt"
	"os"
	"strings"

	"github.com/waybill-operator/waybill/pkg/delivery"
)

const connectionVersion = 1

// ReadConnection reads a [delivery.Connection] from a JSON file. The object may
// also have a "version", which is 1 if left out.
func ReadConnection(path string) (delivery.Connection, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return delivery.Connection{}, fmt.Errorf("read the connection file: %w", err)
	}
	var file struct {
		Version int `json:"version"`
		delivery.Connection
	}
	decoder := json.NewDecoder(strings.NewReader(delivery.Text(data)))
	// A misspelt "tls" must not mean plain text.
	decoder.DisallowUnknownFields()
	err = decoder.Decode(&file)
	switch {
	case file.Version > connectionVersion:
		return delivery.Connection{}, fmt.Errorf("%s has format version %d and this dispatcher reads version %d: upgrade it", path, file.Version, connectionVersion)
	case err != nil:
		return delivery.Connection{}, fmt.Errorf(`%s is not a JSON object with "kafka" or "rabbitmq": %w`, path, err)
	}
	return file.Connection, nil
}
